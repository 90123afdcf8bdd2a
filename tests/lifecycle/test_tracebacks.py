"""The first cause is found whatever wraps it, tags its lines or prints after it.

`crash_logs` holds the whole output of PyTorch 2.13, Accelerate, Ray, Hydra, rich and loguru, with
only paths changed. What plain Python prints is made afresh by each run.
"""

import random
import re
import subprocess
import sys
import textwrap
from functools import cache
from pathlib import Path

import pytest

from gpujob.api.pods.record import PodReason
from gpujob.api.reasons.first_cause import format_failure
from gpujob.lifecycle.tracebacks import hides_its_cause, read_crash_report
from tests.lifecycle.world import World
from tests.support.specs import short

NAN = "ValueError: the loss is NaN"
NO_MODULE = "ModuleNotFoundError: No module named 'no_such_module'"
PRELUDE = """\
import atexit, logging, os, signal, subprocess, sys, threading, traceback, weakref
def step(*_):
    raise ValueError("the loss is NaN")
def trip(*_):
    raise OSError("not the cause")
def handle():
    try: trip()
    except OSError: traceback.print_exc()
def train(steps=1):
    for number in range(steps): print("step", number)
def child(text):
    open("child.py", "w").write(text)
    return [sys.executable, "child.py"]
RAISES = 'def step():\\n    raise ValueError("the loss is NaN")\\nstep()'
"""
RAISES_NAN = {
    "plain": "train(); step()",
    "del": "class A:\n def __init__(self): step()\n def __del__(self): self.file.close()\nA()",
    "atexit": "atexit.register(trip); atexit.register(print, 'saved at step 5'); step()",
    "long atexit": "atexit.register(lambda: [print('flushing batch', n) for n in range(200)])\n"
    "step()",
    "output that comes late": "train(5); atexit.register(train, 5); step()",
    "atexit that logs": "atexit.register(handle); step()",
    "finalizer": "weakref.finalize(step, trip); step()",
    "finally": "try: step()\nfinally: trip()",
    "raised from": "try: step()\nexcept ValueError as e: raise RuntimeError('failed') from e",
    "after a lookup": "try: {}['key']\nexcept KeyError: step()",
    "handled before": "handle(); step()",
    "handled at the top": "try: trip()\nexcept OSError: traceback.print_exc()\nstep()",
    "logged before": "try: trip()\nexcept OSError: logging.exception('oh')\nstep()",
    "logged, then exit": "handle()\ntry: step()\nexcept ValueError: logging.exception(1)\nexit(1)",
    "a thread before": "t = threading.Thread(target=trip); t.start(); t.join(); step()",
    "a thread after": "threading.Timer(0.05, trip).start(); step()",
    "its thread": "t = threading.Thread(target=step); t.start(); t.join()\n"
    "raise RuntimeError('the loader died')",
    "checked child": "handle(); subprocess.run(child(RAISES), check=True)",
    "child, own words": "if subprocess.call(child(RAISES)): raise RuntimeError('training failed')",
    "child, asserted": "assert subprocess.call(child(RAISES)) == 0",
    "child, exit code": "exit(subprocess.call(child(RAISES)))",
    "pool": "import multiprocessing as m\nm.get_context('fork').Pool(1).map(step, [1])",
    "executor": "import concurrent.futures as f, multiprocessing as m\n"
    "f.ProcessPoolExecutor(1, m.get_context('fork')).submit(step).result()",
    "process": "import multiprocessing as m\np = m.get_context('fork').Process(target=step)\n"
    "p.start(); p.join(); raise RuntimeError('no result')",
    "group": "import asyncio\nasync def run(f): f()\nasync def main():\n"
    " async with asyncio.TaskGroup() as g: g.create_task(run(step)); g.create_task(run(trip))\n"
    "asyncio.run(main())",
    "nested groups": "try: step()\nexcept ValueError as e: error = e\n"
    "raise ExceptionGroup('a', [ExceptionGroup('b', [error, OSError()]), OSError()])",
}
RAISES_NOTHING = {
    "killed": ("handle(); os.kill(os.getpid(), 9)", "SIGKILL"),
    "killed, handled at the top": (
        "try: trip()\nexcept OSError: traceback.print_exc()\nos.kill(os.getpid(), 9)",
        "SIGKILL",
    ),
    "segfault": (
        "import faulthandler; faulthandler.enable(); handle(); signal.raise_signal(11)",
        "SIGSEGV",
    ),
    "exit": ("handle(); train(); exit('out of data')", ""),
    "exit, handled at the top": (
        "try: trip()\nexcept OSError: traceback.print_exc()\ntrain(3); exit(1)",
        "",
    ),
    "printed stack": ("traceback.print_stack(); print('Done'); exit(2)", ""),
    "only at exit": ("atexit.register(trip); exit(2)", ""),
}
TAGS = {
    "none": "",
    "rank": "[rank1]: ",
    "tee": "[default0]:",
    "time": "2026-01-02T03:04:{n:02}.{n}Z ",
    "open mpi": "[1,0]<stderr>:",
    "srun": " 3: ",
    "pdsh": "worker-0: ",
    "ray": "\x1b[36m(Trainer pid=71)\x1b[0m ",
    "colour": "\x1b[31m",
}
AFTERWARDS = """\
[W102 03:04:05.6 ProcessGroupNCCL.cpp:1250] Warning: WARNING: destroy_process_group() was not called
wandb: Run summary:
wandb:   loss 0.3
wandb:   step 7
wandb:  epoch 1
wandb: Find logs at: wandb/run-1/logs
terminate called without an active exception
frame #0: c10::Error::Error() + 0x96 (0x7f in libc10.so)
/usr/lib/python3.11/multiprocessing/resource_tracker.py:254: UserWarning: 1 leaked semaphore
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crashes")

    @cache
    def run(program):
        (folder / "train.py").write_text(PRELUDE + program)
        command = ["sh", "-c", 'ulimit -c 0; exec "$0" -u train.py 2>&1', sys.executable]
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True)
        return done.stdout, done.returncode if done.returncode > 0 else 128 - done.returncode

    return run


def recorded(name):
    return Path(__file__).with_name("crash_logs").joinpath(f"{name}.txt").read_text()


def tagged(log, tag):
    return "".join(f"{tag.format(n=n % 60)}{line}\n" for n, line in enumerate(log.splitlines()))


def assert_names(found, exception):
    assert (found.exception, found.signal, found.lost_a_peer) == (exception, "", False)
    shown = "\n".join(found.excerpt.splitlines()[-10:])
    assert exception in shown
    assert re.search(r'File ".*", line \d|❱ \d', shown)
    assert "not the cause" not in shown


@pytest.mark.parametrize("program", RAISES_NAN.values(), ids=RAISES_NAN)
def test_the_exception_that_began_it_is_named_with_its_own_traceback(run, program):
    log, code = run(program)
    # PyTorch puts its own tag only before the exception that ends a process.
    for tag in (tag for name, tag in TAGS.items() if name != "rank"):
        for noise in "", AFTERWARDS:
            found = read_crash_report(tagged(log, tag) + noise, code)
            assert_names(found, NAN)
            assert "in step" in found.excerpt


@pytest.mark.parametrize(("program", "signal"), RAISES_NOTHING.values(), ids=RAISES_NOTHING)
def test_an_exception_that_did_not_end_it_is_not_blamed(run, program, signal):
    found = read_crash_report(*run(program))
    assert (found.exception, found.signal) == ("", signal)


@pytest.mark.parametrize(
    ("program", "exception", "signal"),
    [
        ("handle(); subprocess.run('false', check=True)", "subprocess.CalledProcessError", ""),
        ("subprocess.run(child('import os; os.kill(os.getpid(), 9)'), check=True)", "", "SIGKILL"),
        ("subprocess.run(child('def'), check=True)", "SyntaxError", ""),
        ("class Diverged(BaseException): pass\nraise Diverged", "Diverged", ""),
        ("raise ExceptionGroup('all', [KeyError(1), OSError()])", "KeyError: 1", ""),
    ],
)
def test_a_childs_failure_a_base_exception_and_a_group_each_give_a_cause(
    run, program, exception, signal
):
    found = read_crash_report(*run(program))
    assert (found.exception[: len(exception)], found.signal) == (exception, signal)


@pytest.mark.parametrize(
    ("name", "exception", "rank"),
    [
        ("accelerate", NO_MODULE, None),
        ("cli-torchrun-tee", NAN, 1),
        ("hydra", NAN, None),
        ("loader", NAN, None),
        ("loguru", NAN, None),
        ("ray", NAN, None),
        ("rich", NAN, None),
        ("spawn", NAN, None),
        ("torchrun-import", NO_MODULE, 0),
        ("torchrun-record", NAN, 0),
    ],
)
def test_the_cause_is_found_in_the_recorded_logs_of_real_libraries(name, exception, rank):
    found = read_crash_report(recorded(name) + AFTERWARDS, 1)
    assert_names(found, exception)
    assert found.rank == rank
    for tag in TAGS.values() if rank is None else ():
        assert_names(read_crash_report(tagged(recorded(name), tag), 1), exception)


@pytest.mark.parametrize(
    ("report", "signal"),
    [
        (recorded("torchrun-killed"), "SIGKILL"),
        (recorded("loader-killed"), "SIGKILL"),
        ("[ERROR] [launch.py:325:sigkill_handler] ['t.py'] exits with return code = -9", "SIGKILL"),
        ("mpirun noticed that process rank 1 on node a exited on signal 11 (Segm", "SIGSEGV"),
        ("[rank: 1] Child process with PID 78 terminated with code -7. Forcefully", "SIGBUS"),
        ("run.sh: line 3:    12 Killed                  python train.py\n", "SIGKILL"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_signal_that_only_a_launcher_saw_is_named(run, report, signal):
    found = read_crash_report(run("handle()")[0] + report, 1)
    assert found.signal == signal
    assert not re.search("not the cause|flash_attn|ChildFailed", found.exception)


def test_a_signal_reaches_the_status_and_what_describe_shows():
    world = World(short(1)).start().fail("job", message=recorded("torchrun-killed"))
    assert world.status.message.endswith("failed with exit code 1 (SIGKILL)")
    assert "exit code 1 (killed by SIGKILL)" in format_failure(world.status.failures[0])


def test_processes_that_write_at_once_are_told_apart_by_their_tags(run):
    victim = run("raise RuntimeError('Connection closed by peer')")[0]
    logs = tagged(victim, "[1,0]<stderr>:"), tagged(run("step()")[0], "[1,1]<stderr>:")
    lines = [(n, line) for log in logs for n, line in enumerate(log.splitlines())]
    found = read_crash_report("\n".join(line for _, line in sorted(lines)), 1)
    assert_names(found, NAN)
    assert "peer" not in found.excerpt


def test_untagged_tracebacks_that_ran_into_each_other_still_give_the_exception():
    log = """\
        Traceback (most recent call last):
        Traceback (most recent call last):
          File "t.py", line 1, in <module>
          File "t.py", line 1, in <module>
                import no_such_moduleimport no_such_module

        ModuleNotFoundErrorModuleNotFoundError: : No module named 'x'No module named 'x'
        """
    found = read_crash_report(textwrap.dedent(log), 1)
    assert found.exception.startswith("ModuleNotFoundError: No module named 'x'")


def test_the_log_is_read_only_if_the_termination_message_may_have_lost_the_cause(run):
    def hides(log):
        return hides_its_cause(PodReason("Error", "".join(log.splitlines(True)[-80:])[-2048:]))

    assert not hides(run("step()")[0])
    assert not hides(run("train(200); step()")[0])
    assert hides(run("step()")[0] + "bye\n" * 80)
    assert hides(recorded("cli-torchrun-tee"))


def test_an_excerpt_has_the_output_that_led_up_to_the_exception():
    log = "".join(f"{number}\n" for number in range(500)) + f"{NAN}\n"
    assert read_crash_report(log, 1).excerpt.splitlines() == [*map(str, range(421, 500)), NAN]


def test_no_log_makes_the_reader_fail(run):
    chance = random.Random(0)
    logs = [path.read_text() for path in sorted(Path(__file__).with_name("crash_logs").iterdir())]
    lines = "".join([*logs, run(RAISES_NAN["nested groups"])[0], AFTERWARDS]).split("\n")
    for _ in range(300):
        chosen = chance.choices(lines, k=chance.randrange(40))
        log = "".join(line + chance.choice(["\n", "\n", "\n", ""]) for line in chosen)
        found = read_crash_report(log, chance.choice([None, 1, 137, 255]))
        assert len(found.excerpt.encode()) <= 2048
