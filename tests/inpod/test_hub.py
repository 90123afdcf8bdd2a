"""Real supervisors and their hub, with the test as the controller."""

import ctypes
import os
import socket
from contextlib import suppress
from pathlib import Path

import pytest

from gpujob.api.facts.supervision import last_attempt
from gpujob.inpod.supervisor import protocol
from tests.inpod.pods import KEY, Pod, free_port, until

BOTH = [["worker", 2]]
PTRACE_SEIZE = 0x4206


@pytest.fixture
def start(tmp_path):
    """Starts the next pod, with a shell script as its command."""
    pods, port = [], free_port()

    def start(script, **options):
        pods.append(Pod(tmp_path, ["sh", "-c", script], port=port, index=len(pods), **options))
        return pods[-1]

    start.port = port
    yield start
    for pod in pods:
        pod.end()


@pytest.fixture
def make_unkillable():
    """A process whose tracer never waits for it stays after SIGKILL, like one in a driver."""
    pids = []

    def seize(pid):
        if ctypes.CDLL(None).ptrace(PTRACE_SEIZE, pid, None, None):
            pytest.skip("this machine allows no ptrace")
        pids.append(pid)

    def release():
        while pids:
            with suppress(ChildProcessError):
                os.kill(pids[-1], 9)
                os.waitpid(pids.pop(), 0)

    seize.release = release
    yield seize
    release()


def pid_left_by(pod):
    return int(until(lambda: pod.log.partition("left ")[2].split())[0])


def test_no_rank_begins_until_every_pod_has_ended_the_last_attempt(start):
    script = "trap '' TERM; (setsid sleep 600 & echo left $!); sleep 600"
    hub, member = start(script), start(script)
    left = [Path(f"/proc/{pid_left_by(pod)}") for pod in (hub, member)]
    hub.order(1, gather=BOTH)
    until(lambda: not left[0].exists())
    # A stranger cannot stand in for the other pod.
    with socket.create_connection(("127.0.0.1", start.port)) as stranger:
        state = {"attempt": 1, "task": "worker", "index": 1}
        stranger.sendall(f"{protocol.signed(state, b'a guess')}\n".encode())
        assert len(stranger.makefile().readlines()) == 1
    assert (hub.log.count("left"), hub.report()["attempt"]) == (1, 0)
    member.order(1, gather=BOTH)
    until(lambda: hub.log.count("left") == member.log.count("left") == 2)
    assert not left[1].exists()


def test_a_pod_that_was_ready_and_has_died_holds_the_attempt_back(start):
    hub, member = start("sleep 600"), start("exit 1")
    until(lambda: hub.failures(0))
    member.order(1, gather=BOTH)
    until(lambda: not hub.failures(0))  # Its state is now that it is ready.
    member.process.kill()
    member.process.wait()
    assert last_attempt(member.termination_message).mark == {"attempt": 0}
    hub.order(1, gather=BOTH)
    until(lambda: hub.termination_message)
    assert (hub.report()["attempt"], hub.log.count("started")) == (0, 1)


def test_each_new_connection_hears_of_a_failure_and_no_log_does(start):
    hub = start("printf 'an unfinished line'; sleep 600")
    start("exit 9")
    until(lambda: hub.failures(0) and "unfinished" in hub.log)
    assert (hub.failures(0)["uid-1"]["exitCode"], hub.report()["joined"]) == (9, 2)
    assert hub.log == protocol.mark({"attempt": 0, "started": True}) + "\nan unfinished line"


def test_a_hub_whose_port_is_taken_fails_like_a_pod_with_no_supervisor(start):
    with socket.create_server(("127.0.0.1", start.port)):
        assert start("exit 7").process.wait(15) == 7


def test_a_failure_ends_its_pod_once_the_hub_has_finished(start, tmp_path):
    hub, member = start("until [ -e go ]; do sleep 0.05; done"), start("exit 7")
    until(lambda: hub.failures(0))
    (tmp_path / "go").touch()
    assert (hub.process.wait(15), member.process.wait(15)) == (0, 7)


def test_a_pod_with_a_private_log_names_its_last_attempt_in_its_message(start):
    pod = start("echo private; exit 7", is_log_private=True)
    until(lambda: pod.failures(0))
    pod.order(0, protocol.EXIT)
    assert pod.process.wait(15) == 7
    said = last_attempt(pod.termination_message)
    assert (said.text, said.mark["attempt"], said.mark["exitCode"]) == ("", 0, 7)


LEAVES_A_PROCESS = "sleep 600 & echo left $!; until [ -e go ]; do sleep 0.05; done; rm go; exit 3"


def test_a_failure_is_reported_though_a_process_survives_sigkill(start, tmp_path, make_unkillable):
    pod = start(LEAVES_A_PROCESS)
    make_unkillable(pid_left_by(pod))
    (tmp_path / "go").touch()
    assert until(lambda: pod.failures(0))["uid-0"]["exitCode"] == 3
    pod.order(1, gather=[["worker", 1]])
    assert (pod.report()["attempt"], pod.log.count("left")) == (0, 1)
    make_unkillable.release()
    until(lambda: pod.log.count("left") == 2)


@pytest.mark.slow
def test_a_survivor_is_named_after_a_while_even_if_it_is_the_command_or_its_pod_is_ending(
    start, tmp_path, make_unkillable
):
    hub, member = start("echo left $$; exec sleep 600"), start(LEAVES_A_PROCESS)
    pids = [pid_left_by(pod) for pod in (hub, member)]
    for pid in pids:
        make_unkillable(pid)
    (tmp_path / "go").touch()
    until(lambda: hub.failures(0))
    hub.order(1, gather=BOTH)
    member.process.terminate()
    until(lambda: len(hub.report()["survivors"]) == 2)
    named = {each["uid"]: each["process"] for each in hub.report()["survivors"]}
    assert named == {
        f"uid-{index}": f"pid {pid} (sleep, state Z)" for index, pid in enumerate(pids)
    }


def test_only_a_signed_line_is_a_message():
    report = {"attempt": 1, "failures": []}
    line = protocol.signed(report, KEY)
    assert protocol.verified(f"50%|###  | {line}\n", KEY) == report
    for forged in (line.replace(":1,", ":2,"), protocol.mark(report), line[:-1] + "é", "", " "):
        assert protocol.verified(forged, KEY) is None
