"""Real supervisors pause their ranks when one of them falls silent, and the test is the controller.

A supervisor that the test has frozen is as silent as one behind a partition.
"""

import os
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.inpod.pods import Pod, free_port, until

# It prints its process id with each step, and takes 2 s to save.
STEPS = """
trap 'for n in 1 2; do sleep 1; done; echo saved; exit' TERM
until [ -e "end-$0" ]; do echo step $$; sleep 0.1; done
"""


@pytest.fixture
def pods(tmp_path):
    """A hub and another pod, which have met."""
    options = {"port": free_port(), "peer_timeout": 1, "listen_address": "127.0.0.2"}
    hub = Pod(tmp_path, ["sh", "-c", STEPS, "0"], **options)
    member = Pod(tmp_path, ["sh", "-c", STEPS, "1"], index=1, member_port=free_port(), **options)
    until(lambda: hub.report()["joined"] == 2)
    for pod in hub, member:
        wait_for_steps(pod, 3)
    yield hub, member
    for pod in hub, member:
        pod.end()


@contextmanager
def frozen(pod):
    pod.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        pod.process.send_signal(signal.SIGCONT)


def rank_of(pod):
    return int(pod.log.rpartition("step ")[2].split()[0])


def is_paused(pod):
    return Path(f"/proc/{rank_of(pod)}/stat").read_text().rpartition(") ")[2][0] == "T"


def wait_for_steps(pod, count):
    wanted = pod.log.count("step") + count
    until(lambda: pod.log.count("step") >= wanted)


def test_a_silent_pod_goes_on_when_it_returns_unless_it_was_given_up(pods):
    hub, member = pods
    assert hub.report(fence="uid-0")["fenced"] == [], "it checks before it gives a pod up"
    with frozen(member):
        until(lambda: hub.report()["silent"])
        assert is_paused(hub)
    for pod in pods:
        wait_for_steps(pod, 3)
    with frozen(member):
        until(lambda: hub.report()["silent"])
        assert [each["uid"] for each in hub.report(fence="uid-0")["fenced"]] == ["uid-1"]
    until(lambda: is_paused(member))
    assert is_paused(hub)
    hub.report(forget=["uid-1"])
    wait_for_steps(hub, 5)
    assert is_paused(member)
    member.process.terminate()
    assert (member.process.wait(60), "saved" in member.log) == (128 + signal.SIGKILL, False)


def test_a_hub_that_was_given_up_stays_paused_while_another_takes_over(pods):
    hub, member = pods
    assert member.report(fence="uid-0")["fenced"] == []
    with frozen(hub):
        until(lambda: member.report()["silent"])
        assert [each["uid"] for each in member.report(fence="uid-0")["fenced"]] == ["uid-0"]
    until(lambda: is_paused(hub))
    itself = {"uid": "uid-1", "address": "127.0.0.2"}
    member.order(1, gather=[["worker", 1]], place=["worker", 0], hub=itself, grace=60)
    until(lambda: hub.report()["silent"])
    until(lambda: member.log.count("started") == 2)
    wait_for_steps(member, 5)
    assert (is_paused(hub), "saved" in member.log) == (True, False)


def test_a_failure_is_held_back_until_a_silent_pod_has_been_given_up(pods):
    hub, member = pods
    with frozen(member):
        until(lambda: hub.report()["silent"])
        os.kill(rank_of(hub), signal.SIGKILL)
        until(lambda: "exitCode" in hub.log)
        assert hub.report()["failures"] == []
        assert [each["uid"] for each in hub.report(fence="uid-0")["failures"]] == ["uid-0"]


@pytest.mark.parametrize("index", [0, 1])
def test_a_pod_that_has_succeeded_pauses_no_other(pods, tmp_path, index):
    (tmp_path / f"end-{index}").touch()
    assert pods[index].process.wait(60) == 0
    wait_for_steps(pods[1 - index], 15)


@pytest.mark.parametrize("index", [0, 1])
def test_a_pod_that_is_killed_costs_no_other_its_time_to_save(pods, tmp_path, index):
    other = pods[1 - index]
    other.process.terminate()
    pods[index].process.kill()
    (tmp_path / f"end-{index}").touch()
    other.process.wait(60)
    assert "saved" in other.log
