"""A sweep and its follower on a real cluster, compared by `progress`."""

import json
import sys

import pytest

import gpujob
from tests.support.commands import User

TRAIN = r"""
import sys
for step in range(1, 5):
    loss = float(sys.argv[1]) / step
    print(f"\r{25 * step}%|# | {step}/4 [00:01<00:01, 1it/s, loss={loss:.3g}]", end="")
"""


@pytest.fixture
def user(local_cluster, tmp_path):
    with User(local_cluster, tmp_path) as user:
        yield user


def test_a_sweep_runs_in_turn_and_is_compared(user):
    run = ("run", "--image=python")
    user.gpujob(*run, "-d", "--name=last", "--after=s-0", "--after=s-1", "--", "true")
    sweep = ("--name=s", "--sweep=lr=4, 8", "--max-parallel=1")
    result = user.gpujob(*run, *sweep, "--", sys.executable, "-c", TRAIN, "{lr}")
    assert result.exit_code == 0, result.stderr
    assert user.gpujob("wait", "last", "--timeout=60").exit_code == 0
    assert "image: python" in user.gpujob("run", "--dry-run", "--after=last", "true").stdout
    assert "needs --image" in user.gpujob("run", "--after=nothing", "true").stderr
    with gpujob.Client(kubeconfig=user.kubeconfig) as client:
        assert client.submit(gpujob.job(["true"], after=["s"]), dry_run=True).spec.image == "python"
        first = gpujob.job(["true"], name="first", image="other", suspend=True)
        second = gpujob.job(["true"], name="second", after=["first"])
        chain = client.submit_all([gpujob.job(["true"], after=["second"]), second, first])
        assert [job.spec.image for job in chain] == ["other"] * 3

    table = user.gpujob("progress", "-l", "gpucloud.dev/sweep=s").stdout.splitlines()
    assert [row.split()[:6] for row in table[1:]] == [
        ["s-0", "4", "Succeeded", "4/4", "-", "1"],
        ["s-1", "8", "Succeeded", "4/4", "-", "2"],
    ]
    losses = json.loads(user.gpujob("progress", "s-1", "-ojson").stdout)["metrics"]["loss"]
    assert [(point["step"], point["value"]) for point in losses] == [
        (1, 8),
        (2, 4),
        (3, 2.67),
        (4, 2),
    ]
    assert "shows no step or metric" in user.gpujob("progress", "last").stdout


def rows(user, sweep):
    """Each job's parameter and last loss, as `progress` has them."""
    shown = json.loads(
        user.gpujob("progress", "-l", f"gpucloud.dev/sweep={sweep}", "-ojson").stdout
    )
    return {
        job["name"]: (job["parameters"].get("lr"), job["metrics"]["loss"][-1]["value"])
        for job in shown["items"]
    }


def test_a_result_stands_only_beside_the_parameters_that_made_it(user):
    def run(*words):
        result = user.gpujob(*words)
        assert result.exit_code == 0, result.stderr
        return result.stderr

    sweep, train = ("run", "--image=i", "--name=q", "--replace"), ("--", "echo", "step 1/1")
    run(*sweep, "--sweep=lr=1..4", *train, "loss={lr}")
    run("rerun", "q-1", "--replace", *train, "loss=7")
    run("rerun", "q-0", "--replace", "--max-retry=1")
    assert rows(user, "q") == {"q-0": ("1", 1), "q-2": ("3", 3), "q-3": ("4", 4)}

    assert "deleted q-3" in run(*sweep, "--sweep=lr=5,6", *train, "loss={lr}")
    assert rows(user, "q") == {"q-0": ("5", 5), "q-1": ("6", 6)}


def test_a_shorter_sweep_replaces_nothing_while_an_old_job_would_be_lost(user):
    with gpujob.Client(kubeconfig=user.kubeconfig) as client:
        job = gpujob.job(["echo", "{n}"], name="q", image="i", suspend=True)
        first, _ = client.submit_all(gpujob.sweep(job, {"n": [1, 2]}))
        client.wait(client.terminate(first), until="Terminated")
        with pytest.raises(gpujob.ActionRefused, match="q-1: that job is not over"):
            client.submit_all(gpujob.sweep(job, {"n": [3]}), replace=True)
        assert [job.spec.command[1] for job in client.list()] == ["1", "2"]
        # Part of a sweep says nothing about the rest.
        client.submit_all(gpujob.sweep(job, {"n": [3, 4]})[:1], replace=True)
        assert [job.spec.command[1] for job in client.list()] == ["3", "2"]


def test_a_warning_that_every_job_of_a_sweep_earns_is_printed_once(user):
    flags = ("-d", "--image=i", "--memory=16m", "--after=never", "--sweep=n=1..3")
    assert user.gpujob("run", *flags, "echo", "{n}").stderr.count("write 16Mi") == 1
