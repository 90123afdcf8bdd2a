"""How the hook lets ranks be found, and their stacks be read."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from gpujob.inpod import hook
from gpujob.inpod.supervisor import ranks
from tests.inpod.pods import until

HOOK = str(Path(hook.__file__).parent)
WAIT = "print('up', flush=True); time.sleep(60)"


@contextmanager
def running(code, lines=1, **env):
    """Under a shell, whose id is yielded, once the program has printed so many lines."""
    command = ["sh", "-c", '"$@"; :', "sh", sys.executable, "-c", f"import os, sys, time\n{code}"]
    env = os.environ | {"PYTHONPATH": HOOK} | env
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, start_new_session=True) as sh:
        try:
            assert [sh.stdout.readline() for _ in range(lines)] == [b"up\n"] * lines
            yield sh.pid
        finally:
            os.killpg(sh.pid, signal.SIGKILL)


def test_ranks_are_told_from_launchers_and_from_their_own_workers():
    rank = f"import os, time\nos.fork()\n{WAIT}"
    launcher = f"""
import subprocess
for local in "01":
    env = dict(os.environ, LOCAL_RANK=local, RANK="1" + local, TORCHELASTIC_RUN_ID="x")
    subprocess.Popen([sys.executable, "-c", {rank!r}], env=env)
time.sleep(60)
"""
    with running(launcher, lines=4, PYTHONUNBUFFERED="") as shell:
        found = [(stack["rank"], stack["at"]["line"]) for stack in ranks.stacks(ranks.find(shell))]
    assert sorted(found) == [(10, 3), (11, 3)]


def test_a_stack_survives_a_library_that_puts_all_handlers_back():
    code = "import signal; signal.signal(signal.SIGURG, signal.getsignal(signal.SIGURG))\n"
    with running(f"{code}def trainé(): {WAIT}\ntrainé()") as shell:
        (stack,) = ranks.stacks(ranks.find(shell))
    assert [frame["function"] for frame in stack["frames"]] == ["<module>", "trainé"]


def test_a_process_that_has_lost_its_handler_lives_on(monkeypatch):
    monkeypatch.setattr(ranks, "_PATIENCE_SECONDS", 0.2)
    with running(
        f"import faulthandler, signal; faulthandler.unregister(signal.SIGURG); {WAIT}"
    ) as sh:
        assert [stack["frames"] for stack in ranks.stacks(ranks.find(sh))] == [[]]
        assert [ranks.is_alive(rank.pid) for rank in ranks.find(sh)] == [True]


def test_a_file_that_took_over_the_hooks_descriptor_is_left_alone(tmp_path):
    code = f"""
os.closerange(3, 100)
own = open({str(tmp_path / "own")!r}, "w")
if not os.fork():
    print("kept", file=own, flush=True)
    {WAIT}
time.sleep(60)
"""
    with running(code) as shell:
        ranks.stacks(ranks.find(shell))
    assert (tmp_path / "own").read_text() == "kept\n"


def test_a_request_that_comes_after_python_has_shut_down_does_no_harm():
    """PyTorch's destructors then run for a while. Here C's exit handlers send the signals."""
    code = """
import ctypes, signal
libc = ctypes.CDLL(None)
for number in signal.SIGURG, signal.SIGWINCH:
    libc.__cxa_atexit(getattr(libc, "raise"), ctypes.c_void_p(number), None)
"""
    ran = subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": HOOK})
    assert ran.returncode == 0


def test_a_programs_own_handler_for_resizing_runs_beside_the_hooks():
    code = f"import signal; signal.signal(signal.SIGWINCH, lambda *_: os.chdir('/proc'))\n{WAIT}"
    with running(code) as shell:
        (rank,) = ranks.find(shell)
        rank.ask(ranks.Field.CHECK, "7")
        until(lambda: rank.read(ranks.Field.CHECKED).startswith("7 "))
        until(lambda: Path(f"/proc/{rank.pid}/cwd").readlink() == Path("/proc"))
