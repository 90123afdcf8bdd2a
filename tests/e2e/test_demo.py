"""`make demo`: a real training run loses a rank, and ends as if it had not."""

import re
import subprocess

import pytest

from tests.support.commands import REPOSITORY, User, environment

EXAMPLE = REPOSITORY / "examples/pytorch"


def final_weights(output):
    return set(re.findall(r"final weights (\w+)", output))


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_resumed_run_ends_with_the_weights_of_an_undisturbed_one(local_cluster, tmp_path):
    files = set(EXAMPLE.rglob("*"))
    demo = subprocess.run(
        ["sh", EXAMPLE / "demo.sh"],
        env=environment(tmp_path / "none"),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert demo.stderr.count("train is Restarting: pod train-worker-2 failed") == 1
    assert "RuntimeError: simulated fault at step 125" in demo.stderr
    assert demo.stderr.endswith("train is Succeeded: 3 of 3 pods succeeded\n")
    assert "resumed from the checkpoint of step 100" in demo.stdout
    assert re.search(r"training again [\d.]+ s after the fault", demo.stdout)
    losses = [float(loss) for loss in re.findall(r"\[worker-0\] step .* loss (\S+)", demo.stdout)]
    assert losses[-1] < losses[0] * 0.6
    assert set(EXAMPLE.rglob("*")) == files

    with User(local_cluster, tmp_path) as user:
        flags = ["--image=example/pytorch:1", "--replicas=3", "--plugin=pytorch"]
        undisturbed = user.gpujob("run", *flags, "--", "python", str(EXAMPLE / "train.py"))
    assert undisturbed.exit_code == 0, undisturbed.output
    assert len(final_weights(demo.stdout)) == 1
    assert final_weights(demo.stdout) == final_weights(undisturbed.stdout)
