"""A sweep and its follower on a real cluster, compared by `progress`."""

import json
import sys

import pytest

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
