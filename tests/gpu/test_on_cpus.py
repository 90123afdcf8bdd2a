"""The checks of `make test-gpu`, with Gloo and two ranks in place of the GPU."""

import os
import subprocess
import sys

import pytest

from tests.gpu import checks
from tests.support.commands import REPOSITORY


@pytest.mark.torch
class TestOnCpus(checks.OnAGpu):
    device, backend = "cpu", "gloo"
    processes, ranks = "2", 2
    out_of_memory, diagnosis = "can't allocate memory", ""  # It must not pass for a GPU's.

    def test_each_of_several_workers_has_one_thread_as_in_a_cold_start(self):
        self.assert_always("threads", 1)


def test_without_a_gpu_it_refuses_to_run_and_needs_no_dependency_to_say_so():
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": "src"}
    command = [sys.executable, "-S", "-m", "tests.gpu.checks"]
    result = subprocess.run(command, cwd=REPOSITORY, env=env, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("These tests need an NVIDIA GPU")
