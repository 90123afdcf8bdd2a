"""`make demo`: a real training run loses a rank, and goes on from its checkpoint.

It runs under `bwrap --unshare-user --disable-userns --uid 1000`, as on a machine that forbids
namespaces. tests/kubelet/test_recovery.py compares this script's weights with an undisturbed run's.
"""

import re
import subprocess

import pytest

from tests.support.commands import REPOSITORY, environment
from tests.support.namespaces import without_namespaces

EXAMPLE = REPOSITORY / "examples/pytorch"


@pytest.mark.slow
def test_the_demo_names_its_fault_resumes_and_learns(programs, tmp_path, capfd):
    files = set(EXAMPLE.rglob("*"))
    # Captured by pytest, which then shows how far a run that hangs has come.
    run = subprocess.run(
        [*without_namespaces(), "sh", EXAMPLE / "demo.sh"],
        env=environment(tmp_path / "none"),
        cwd=tmp_path,
    )
    demo = capfd.readouterr()
    assert run.returncode == 0, demo.out + demo.err
    assert "runs pods as plain processes" in demo.err
    assert demo.err.count("train is Restarting: pod train-worker-2 failed") == 1
    assert "RuntimeError: simulated fault at step 125" in demo.err
    account = demo.err.partition("train is Succeeded: 3 of 3 pods succeeded\n")[2]
    assert all(part in account for part in ("start-up", "steps that counted")), demo.err
    assert "resumed from the checkpoint of step 100" in demo.out
    assert re.search(r"training again [\d.]+ s after the fault", demo.out)
    losses = [float(loss) for loss in re.findall(r"\[worker-0\] step .* loss (\S+)", demo.out)]
    assert losses[-1] < losses[0] * 0.6
    assert set(EXAMPLE.rglob("*")) == files
    assert len(set(re.findall(r"final weights (\w+)", demo.out))) == 1
