"""`make test-gpu`: a real supervisor and torchrun on a real GPU, through a crash, a hang and OOM.

It imports only the standard library and PyTorch, so that it runs where nothing can be installed.
"""

import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

import gpujob
from gpujob.api.reasons.diagnoses import GPU_OUT_OF_MEMORY, diagnose
from gpujob.inpod import hook, profiling
from gpujob.inpod.supervisor import protocol, ranks
from tests.inpod.pods import Pod, free_port, until

SCRIPT = str(Path(__file__).with_name("train.py"))
STALL_SECONDS = 1
# Importing `gpujob.local` would need the package's dependencies.
find_gpus = runpy.run_path(str(Path(gpujob.__file__).parent / "local/gpus.py"))["find_gpus"]


class OnAGpu(unittest.TestCase):
    """One pod goes through the three attempts of `train.py`, and each test judges a part."""

    device, backend = "cuda", "nccl"
    processes, ranks = "gpu", 1  # NCCL allows one rank on each GPU.
    out_of_memory, diagnosis = "CUDA out of memory", GPU_OUT_OF_MEMORY

    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.gpus = find_gpus()[:1] if cls.device == "cuda" else []
        cls.pod = cls.start_pod()
        cls.addClassCleanup(cls.pod.end)
        cls.wait_for(lambda: cls.pod.failures(0))
        cls.pod.order(1)
        cls.wait_for(lambda: len(cls.facts("waiting")) == cls.ranks)
        cls.stacks = cls.wait_for(cls.ask_for_stacks)
        (cls.folder / "go").touch()
        cls.wait_for(lambda: cls.pod.failures(1))
        cls.pod.order(2)
        cls.wait_for(lambda: len(cls.facts("training")) == cls.ranks)
        cls.profile = profiling.profile(ranks.find(cls.pod.process.pid), seconds=1)
        (cls.folder / "profiled").touch()
        assert cls.pod.process.wait(60) == 0, cls.pod.log

    @classmethod
    def start_pod(cls):
        (cls.folder / "requests").mkdir()
        (cls.folder / "code").mkdir()
        kept = ("HOME", "LD_LIBRARY_PATH", "PYTHONPATH")  # PyTorch may be installed by these.
        kept += ("PYTEST_VERSION",)  # For collect_garbage_seldom.pth.
        env = {name: os.environ[name] for name in kept if name in os.environ} | {
            # As the local cluster hands a GPU to a pod, and the plugin sets torchrun up.
            "CUDA_VISIBLE_DEVICES": ",".join(cls.gpus),
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            "PET_NPROC_PER_NODE": cls.processes,
            "PET_MASTER_ADDR": "127.0.0.1",
            "PET_MASTER_PORT": str(free_port()),
            "NCCL_SOCKET_IFNAME": "lo",
        }
        return Pod(
            cls.folder,
            ["torchrun", SCRIPT, cls.device, str(cls.folder)],
            port=free_port(),
            preload=["torch"],
            env=env,
            cwd=cls.folder / "code",
            hook=str(Path(hook.__file__).parent),
            stall_seconds=STALL_SECONDS,
            stacks_request=str(cls.folder / "requests/stacks"),
        )

    @classmethod
    def wait_for(cls, condition):
        """Fails with the pod's log, if the pod ends or a minute passes first."""
        try:
            result = until(lambda: condition() or cls.pod.process.poll() is not None, seconds=60)
        except AssertionError:
            result = None
        assert result, cls.pod.log
        assert cls.pod.process.poll() is None, cls.pod.log
        return result

    @classmethod
    def ask_for_stacks(cls):
        """Ask as the controller does. The answer has stacks once the ranks have stalled."""
        draft, request = cls.folder / "draft", {"id": time.time_ns(), "timeout": STALL_SECONDS}
        draft.write_text(json.dumps(request))
        draft.replace(cls.folder / "requests/stacks")

        def answer():
            lines = cls.pod.log.rpartition("\n")[0].splitlines()
            answers = map(json.loads, filter(None, map(protocol.stacks_in, lines)))
            return next((each for each in answers if each["stacks"] == request), None)

        return cls.wait_for(answer)["ranks"]

    @classmethod
    def facts(cls, key):
        """What the ranks have said with this key, by attempt and rank."""
        lines = (line for line in cls.pod.log.splitlines() if line.startswith("facts "))
        said = (json.loads(line.removeprefix("facts ")) for line in lines)
        return {(each["attempt"], each["rank"]): each[key] for each in said if key in each}

    def in_every_attempt(self, value):
        return {(attempt, rank): value for attempt in range(3) for rank in range(self.ranks)}

    def assert_always(self, key, value):
        assert self.facts(key) == self.in_every_attempt(value), (self.facts(key), self.pod.log)

    def test_the_pod_sees_the_gpu_that_was_found_and_no_other(self):
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        uuids = (subprocess.check_output([*query, f"--id={gpu}"], text=True) for gpu in self.gpus)
        self.assert_always("gpus", [uuid.strip().removeprefix("GPU-") for uuid in uuids])

    def test_torchruns_workers_are_forks_of_the_standby_with_its_arguments(self):
        self.assert_always("warm", True)
        self.assert_always("argv", [SCRIPT, self.device, str(self.folder)])

    def test_the_ranks_average_their_gradients(self):
        self.assert_always("backend", self.backend)
        self.assert_always("gradient", (self.ranks + 1) / 2)

    def test_each_fork_draws_random_numbers_of_its_own(self):
        assert len(set(self.facts("draw").values())) == 3 * self.ranks, self.facts("draw")

    def test_the_memory_of_a_crashed_attempt_is_free_before_the_next(self):
        self.assert_always("alone", True)
        free = self.facts("free")  # The first attempt took half of it.
        assert min(free.values()) > 0.9 * free[0, 0], free

    def test_a_real_out_of_memory_error_gets_its_diagnosis(self):
        lines = [line for line in self.pod.log.splitlines() if self.out_of_memory in line]
        assert lines, self.pod.log
        diagnosis, size = diagnose(lines[0])
        assert (diagnosis, bool(size)) == (self.diagnosis, bool(self.diagnosis)), lines[0]

    def test_stacks_show_a_rank_that_is_inside_a_long_call(self):
        functions = [rank["at"]["function"] for rank in self.stacks]
        assert functions == ["wait_in_a_long_call"] * self.ranks, self.stacks

    def test_a_profile_tells_the_slow_line_from_waiting_and_reads_the_gpu(self):
        *others, last = sorted(self.profile["ranks"], key=lambda rank: rank["rank"])
        assert last["lines"][0]["source"].endswith("# The slow line."), last
        assert all(rank["lines"][0]["activity"] == "waiting" for rank in others), others
        if self.gpus:
            assert any(line["activity"] == "waiting" for line in last["lines"]), last
            assert any(gpu["usedMib"] for gpu in self.profile["gpus"]), self.profile

    def test_the_next_step_follows_the_crash(self):
        crashed = min(self.facts("crashed").values())
        seconds = max(self.facts("stepped")[1, rank] for rank in range(self.ranks)) - crashed
        print(f"{seconds:.2f} s from the crash to the next step", end=" ", file=sys.stderr)
        assert seconds > 0


def why_it_cannot_run():
    if not find_gpus():
        return "nvidia-smi lists no GPU, or CUDA_VISIBLE_DEVICES hides them all"
    probe = [sys.executable, "-c", "import torch; torch.zeros(1, device='cuda')"]
    result = subprocess.run(probe, capture_output=True, text=True, check=False)
    return result.returncode and f"the PyTorch of {sys.executable} cannot use it:\n{result.stderr}"


if __name__ == "__main__":
    if reason := why_it_cannot_run():
        sys.exit(f"These tests need an NVIDIA GPU, and {reason}")
    unittest.main(verbosity=2)
