"""Crashes in the words of the libraries that trainers use.

Those of Gloo, torchrun, Accelerate and Lightning are shortened from real runs. Those of NCCL, CUDA
and NVIDIA's driver follow PyTorch's source and public reports, since they need a GPU.
"""

import pytest

from gpujob.lifecycle.tracebacks import read_crash_report
from tests.lifecycle.test_first_cause import LOST_PEER, torchrun_report, traceback
from tests.lifecycle.world import World
from tests.support.specs import short

NAN = "ValueError: NaN"
TIMEOUT = "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9) ran for 600 s"
REMOTE = "NCCL error: remote process exited or there was a network error, NCCL version 2.27.3"
ILLEGAL = "CUDA error: an illegal memory access was encountered"
ECC = "CUDA error: uncorrectable ECC error encountered"
NO_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has"
NCCL = "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:94, unhandled error"
STACK = "Exception raised from run at ProcessGroupNCCL.cpp:632 (most recent call first):\n" + (
    "".join(f"frame #{n}: c10d::Watchdog::run() + 0x96 (0x7f in libtorch.so)\n" for n in range(7))
)


def abort(reason, group="0(default_pg) Rank 5"):
    words = f"[PG ID 0 PG GUID {group}] Process group watchdog thread terminated with exception: "
    thrown = "terminate called after throwing an instance of 'c10::DistBackendError'\n"
    return f"{thrown}  what():  {words}{reason}\n{STACK}\n{STACK}\n"


def watchdog(reason, rank):
    """It logs with the job's rank, and then throws with the rank in some smaller group."""
    thrown = abort(reason, "3 Rank 1")
    logged = thrown.partition("what():  ")[2]
    return f"[rank{rank}]:[E409 05:10:01.93 ProcessGroupNCCL.cpp:1595] {logged}{thrown}"


def accelerate(stderr, end="returned non-zero exit status 1.", *, repeats=True):
    cause = "\n\nThe above exception was the direct cause of the following exception:\n\n"
    own = traceback(f"subprocess.CalledProcessError: Command 't.py' {end}")
    repeated = f"RuntimeError: {stderr}{cause}" if repeats else ""
    return stderr + repeated + own.replace('"t.py"', '"/lib/accelerate/commands/launch.py"')


def lightning(code):
    return (
        f"[rank: 1] Child process with PID 78 terminated with code {code}. "
        "Forcefully terminating all other processes to avoid zombies\n"
    )


KILLED = "died with <Signals.SIGKILL: 9>."
OWN_CHILD = "subprocess.CalledProcessError: Command 'ls' returned non-zero exit status 2."
CAUSES = {
    "watchdog": (abort(ILLEGAL), ILLEGAL, 5),
    "watchdog of a subgroup": (abort(ILLEGAL, "3 Rank 1"), ILLEGAL, None),
    "watchdog among victims": (
        watchdog(TIMEOUT, 4) + watchdog(ILLEGAL, 6) + watchdog(REMOTE, 7) + torchrun_report(4, -6),
        ILLEGAL,
        6,
    ),
    "raised, then timed out": (traceback(NAN, 4) + watchdog(TIMEOUT, 4), NAN, 4),
    "killed beside a victim": (watchdog(REMOTE, 4) + torchrun_report(5, -9), "", 5),
    "accelerate": (accelerate(traceback(NAN)), NAN, None),
    "accelerate, ranked": (accelerate(traceback(NAN, 3)), NAN, 3),
    "accelerate, not repeating": (accelerate(traceback(NAN), repeats=False), NAN, None),
    "accelerate, killed": (
        accelerate("a warning\n", KILLED),
        f"subprocess.CalledProcessError: Command 't.py' {KILLED}",
        None,
    ),
    "the script's own child": (traceback(OWN_CHILD), OWN_CHILD, None),
    "lightning": (traceback(NAN, 9) + traceback(LOST_PEER, 8) + lightning(1), NAN, 9),
    "lightning, killed": (traceback(LOST_PEER, 8) + lightning(-9), "", None),
}
VICTIMS = {
    "timeout": abort(TIMEOUT),
    "remote exit": abort(REMOTE),
    "logged": watchdog(TIMEOUT, 5),
    "torchrun": watchdog(TIMEOUT, 5) + torchrun_report(5, -6),
    "torchrun, only what()": abort(TIMEOUT) + torchrun_report(5, -6),
    "long after a caught error": traceback(NAN) + "step 9\n" + abort(TIMEOUT),
    "monitor": "[rank5]:[F409 ProcessGroupNCCL.cpp:1575] Terminating the process after attempting "
    "to dump debug info, due to collective timeout or exception.\n",
    "reason below": traceback(NCCL, 5) + "[rank5]: Last error:\n[rank5]: Connection closed by x\n",
    "gloo closed": traceback("RuntimeError: Application timeout caused pair closure", 0),
    "gloo barrier": traceback("RuntimeError: [Rank 0]: Rank 1 failed to pass monitoredBarrier", 0),
    "accelerate": accelerate(traceback(LOST_PEER)),
    "accelerate, aborted": accelerate(abort(TIMEOUT), "died with <Signals.SIGABRT: 6>."),
    "lightning": traceback(LOST_PEER, 9) + "[rank: 0] Received SIGTERM: 15\n" + lightning(1),
    "lightning, aborted": watchdog(TIMEOUT, 9) + lightning(-6),
}


@pytest.mark.parametrize(("log", "exception", "rank"), CAUSES.values(), ids=CAUSES)
def test_a_librarys_crash_gives_its_exception_and_rank(log, exception, rank):
    found = read_crash_report(log)
    assert (found.exception, found.rank, found.lost_a_peer) == (exception, rank, False)


@pytest.mark.parametrize("log", VICTIMS.values(), ids=VICTIMS)
def test_a_librarys_words_for_a_lost_peer_mark_a_victim(log):
    assert read_crash_report(log).lost_a_peer


def test_the_excerpt_ends_with_the_reason_and_not_with_frames():
    assert read_crash_report(abort(ILLEGAL)).excerpt.rstrip().endswith(ILLEGAL)


START = "error running hook #0: exit status 1, stderr: Auto-detected mode\nnvidia-container-cli: "


@pytest.mark.parametrize(
    ("log", "diagnosis", "asked"),
    [
        (traceback(NO_MEMORY, 3), "GpuOutOfMemory", "2.00 GiB"),
        (accelerate(traceback(NO_MEMORY.replace("CUDA", "HIP"))), "GpuOutOfMemory", "2.00 GiB"),
        (traceback("RuntimeError: CUDA error: out of memory"), "GpuOutOfMemory", ""),
        (traceback(NCCL) + "Last error:\nCuda failure 2 'out of memory'\n", "GpuOutOfMemory", ""),
        (traceback(NO_MEMORY) + "trying a smaller batch\n" + traceback(NAN), "", ""),
        (traceback("RuntimeError: DefaultCPUAllocator: can't allocate memory"), "", ""),
        (traceback(f"RuntimeError: {ECC}"), "GpuFault", ""),
        (watchdog(TIMEOUT, 4) + watchdog(ECC, 5) + torchrun_report(4, -6), "GpuFault", ""),
        ("GPU 0000:3b:00.0: GPU has fallen off the bus.\n", "GpuFault", ""),
        ("NVRM: Xid (PCI:0000:3b:00): 48, pid=1, double bit error\n", "GpuFault", ""),
        (START + "initialization error: nvml error: driver not loaded", "GpuFault", ""),
        (START + "device error: GPU-4d1c: unknown device", "GpuFault", ""),
        (START + "requirement error: unsatisfied condition: cuda>=12.8", "", ""),
        (START + "mount error: file creation failed: file exists", "", ""),
        ("NVRM: Xid (PCI:0000:3b:00): 31, pid=1, MMU Fault\n", "", ""),
        (abort(ILLEGAL), "", ""),
        (traceback("RuntimeError: CUDA error: device-side assert triggered"), "", ""),
        (f"checking for: {ECC}\n" + traceback(NAN), "", ""),
    ],
    ids=lambda value: value[-40:],
)
def test_a_full_or_faulty_gpu_is_diagnosed_and_lookalikes_are_not(log, diagnosis, asked):
    found = read_crash_report(log)
    assert (found.diagnosis, found.memory_asked) == (diagnosis, asked)


def test_the_rank_that_ran_out_of_memory_is_blamed_though_a_watchdog_fired_first():
    world = World(short(2)).start().fail("worker-0", code=134, message=abort(REMOTE)).wait(2)
    (failure,) = world.fail("worker-1", message=traceback(NO_MEMORY, 1)).status.failures
    assert (failure.rank, failure.diagnosis) == (1, "GpuOutOfMemory")
    assert failure.memory_asked == "2.00 GiB"
