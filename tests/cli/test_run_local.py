"""`gpujob run --local`, which brings its own cluster. tests/local tests how Ctrl-C ends it."""

import os
import signal
from pathlib import Path

import pytest

from tests.support.commands import started

pytestmark = pytest.mark.slow


@pytest.mark.usefixtures("programs")
def test_it_runs_in_the_current_folder_with_enough_gpus_and_passes_on_the_exit_code(tmp_path):
    (tmp_path / "train.sh").write_text("echo $(echo ran) here; exit 7")
    flags = ["--local", "--gpus=4", "--gpu-resource=example.com/npu", "-n", "team"]
    with started(tmp_path / "none", "run", *flags, "--", "sh", "train.sh", cwd=tmp_path) as run:
        assert run.finish() == 7
    assert "[worker-0] ran here" in run.lines
    assert not any("image" in line for line in run.lines)


@pytest.mark.usefixtures("programs")
def test_it_ends_when_its_cluster_dies(tmp_path):
    command = ["run", "--local", "--", "sh", "-c", "echo up; sleep 600"]
    with started(tmp_path / "none", *command, cwd=tmp_path) as run:
        run.expect("[worker-0] up")
        pid = run.process.pid
        [daemon] = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        os.kill(int(daemon), signal.SIGKILL)
        assert run.finish() == 1
    assert run.lines[-1] == "Error: the local cluster has stopped, and its jobs with it"
