"""With real processes and PyTorch: pods that would each train alone are refused."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpujob.inpod import hook
from gpujob.lifecycle.tracebacks import read_crash_report

pytestmark = pytest.mark.torch

# Each case is a fork, so that PyTorch is imported once.
CASES = """
import os, sys, torch, torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore
def train():
    torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1)
train()
for case in sys.argv[1:]:
    size, *variables = case.split()
    if not os.fork():
        os.environ.update(variable.split("=") for variable in variables)
        dist.init_process_group("fake", rank=0, world_size=int(size), store=FakeStore())
        try:
            train()
            print("trained")
        except Exception:
            print("swallowed")
        except BaseException:
            sys.excepthook(*sys.exc_info())
            print("refused")
        os._exit(0)
    os.wait()
"""
VERDICTS = {
    "8 LOCAL_WORLD_SIZE=8": "refused",  # torchrun --standalone, or deepspeed with no hostfile
    "16 LOCAL_WORLD_SIZE=8": "trained",
    "8 MASTER_ADDR=localhost": "refused",  # mp.spawn, written for one machine
    "16": "trained",  # mp.spawn or Lightning
    "2": "trained",  # One process for each pod's eight GPUs
    "1": "refused",
    "8 LOCAL_WORLD_SIZE=8 PET_NNODES=1": "trained",
    "8 LOCAL_WORLD_SIZE=8 PET_NNODES=1:2": "trained",
}


POD = {"PET_NNODES": "2", "PET_NPROC_PER_NODE": "8", "NODE_RANK": "1", "MASTER_ADDR": "a.job"}
POD["PYTHONPATH"] = str(Path(hook.__file__).parent)


def run(tmp_path, *launcher):
    (tmp_path / "train.py").write_text(CASES)
    command = ["sh", "-c", '"$@"; :', *launcher, sys.executable, "-u", "train.py", *VERDICTS]
    return subprocess.run(
        command, env=os.environ | POD, cwd=tmp_path, capture_output=True, text=True
    )


def test_a_process_group_within_one_pod_of_several_is_refused_with_a_command_that_works(tmp_path):
    done = run(tmp_path, "launcher")
    assert dict(zip(VERDICTS, done.stdout.split(), strict=True)) == VERDICTS
    assert "run `torchrun train.py`" in read_crash_report(done.stderr).exception


def test_an_elastic_training_may_go_on_in_one_pod(tmp_path):
    assert set(run(tmp_path, "--nnodes=1:2").stdout.split()) == {"trained"}


def test_a_standalone_torchrun_does_not_wait_for_pods_that_cannot_come():
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "train.py"]
    done = subprocess.run(command, env=os.environ | POD, capture_output=True, text=True, timeout=60)
    assert "the pods cannot meet" in read_crash_report(done.stderr, done.returncode).exception
