"""Real scripts that stop in pdb under the hook, and the pod's end of `gpujob attach`."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.inpod.pods import BOOTSTRAP, until
from tests.kubelet.terminal import Screen
from tests.support.operator_tools import installed

HOOK = BOOTSTRAP.with_name("hook")
LOOP = """\
def main():
    total = 0
    for step in range(3):
        breakpoint()
        total += step
    print("total", total)
main()
"""


class Container:
    """A variable tells its processes from those of other tests, as for plain-process pods."""

    def __init__(self, folder, python=sys.executable):
        self._folder, self.python, self.script = folder, python, None
        self.env = {"GPUJOB_CONTAINER_PID": str(folder), "GPUJOB_NAME": "job", "RANK": "3"}
        self._attach = [python, "-I", "-S", "-B", HOOK / "gpujob_attach.py"]

    def start(self, text, stdin=subprocess.DEVNULL, **env):
        (self._folder / "train.py").write_text(text)
        with (self._folder / "log").open("wb") as log:
            self.script = subprocess.Popen(
                [self.python, "-u", "-B", "train.py"],
                env=self.env | {"PYTHONPATH": str(HOOK)} | env,
                cwd=self._folder,
                stdin=stdin,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def log(self):
        return (self._folder / "log").read_text()

    def waiting(self, count=1):
        def notes():
            listed = subprocess.run(self._attach, env=self.env, capture_output=True, check=True)
            found = [note for note in json.loads(listed.stdout) if "until" in note]
            return found if len(found) == count else None

        return until(notes)

    def send(self, commands, count=1):
        words = [*self._attach, str(self.waiting(count)[0]["pid"])]
        options = {"capture_output": True, "text": True, "check": True, "timeout": 120}
        return subprocess.run(words, env=self.env, input=commands, **options).stdout

    def terminal(self, pid=None):
        words = [*self._attach, str(pid or self.waiting()[0]["pid"]), "90", "30"]
        return Screen(args=["sh", "-c", 'stty raw -echo; exec "$@"', "sh", *words], env=self.env)

    def close(self):
        if self.script:
            with suppress(ProcessLookupError):
                os.killpg(self.script.pid, signal.SIGKILL)
            self.script.wait()


@pytest.fixture
def container(request, tmp_path):
    package = getattr(request, "param", None)
    container = Container(
        tmp_path, str(installed(package) / "bin/python") if package else sys.executable
    )
    yield container
    container.close()


others = [pytest.param(package, marks=pytest.mark.slow) for package in ("python=3.9", "python")]
on_each_python = pytest.mark.parametrize("container", [None, *others], indirect=True)


@on_each_python
def test_commands_come_from_a_pipe_and_their_end_leaves_the_rank_waiting(container):
    container.start(LOOP)
    until(lambda: "`gpujob attach job --rank 3`" in container.log)
    assert container.waiting()[0]["at"]["line"] == 4
    assert "Rank 3 still waits" in container.send("total = 100\n")
    output = container.send("c\nprint('at', step)\nn\nn\nquit\nc\n")
    assert "at 1\n" in output
    assert "Rank 3 still waits" in output
    container.send("nobreak\n")
    assert container.script.wait(120) == 0
    assert container.log.endswith("total 103\n")
    assert "at 1" not in container.log


@on_each_python
def test_a_terminal_edits_lines_and_no_key_or_dropped_connection_harms_the_rank(container):
    container.start(LOOP)
    with container.terminal() as screen:
        for keys, answer in {
            "7 * 4\x1b[D3\r": "238",
            "\x1b[A\x01100 + \r": "338",
            "p 6000 + tot\t + 1\r": "6001",
            "half a line\x03": "KeyboardInterrupt",
            "import time; print('asle' + 'ep'); time.sleep(600)\r": "asleep",
        }.items():
            screen.expect(r"\(Pdb\) ")
            screen.type(keys)
            screen.expect(answer)
        screen.type("\x03")
        screen.expect(r"(?s)KeyboardInterrupt.*\(Pdb\) ")
        screen.type("c\r")
        screen.expect(r"\(Pdb\) ")
        screen.type("c")  # With a line half typed, which must not count.
        screen.expect("c")
    with container.terminal() as first:
        first.expect(r"\(Pdb\) ")
        with container.terminal(container.script.pid) as second:
            first.expect("Another attach has taken over")
            second.expect(r"\(Pdb\) ")
            second.type("p -step\r")
            second.expect(r"(?s)-1.*\(Pdb\) ")
            second.type("\x04")
            assert second.finish() == 0
    container.send("nobreak\n")
    assert container.script.wait(120) == 0


@pytest.mark.slow
@pytest.mark.parametrize("container", ["python"], indirect=True)
def test_a_program_that_imported_readline_with_no_terminal_still_prompts(container):
    container.start(f"import readline\n{LOOP}")
    with container.terminal() as screen:
        screen.expect(r"\(Pdb\) ")
        screen.type("7 * 9\x7f6\r")
        screen.expect("42")


def test_threads_take_turns_and_a_forks_nobreak_holds_for_all_forks(container):
    container.start("""\
import multiprocessing, pdb, threading
def work(name):
    pdb.set_trace()
    print("done", name)
def run(kind, names):
    workers = [kind(target=work if kind is threading.Thread else load, args=[n]) for n in names]
    [each.start() for each in workers], [each.join() for each in workers]
def load(name):
    breakpoint()
    print("done", name)
run(threading.Thread, "ab")
for epoch in "cd", "ef":
    run(multiprocessing.get_context("fork").Process, epoch)
""")
    output = container.send("p name\nc\np name\nc\n")
    assert "'a'" in output
    assert "'b'" in output
    assert [note["rank"] for note in container.waiting(2)] == [3, 3]
    container.send("nobreak\n", count=2)
    assert container.script.wait(120) == 0
    assert container.log.count("done") == 6


def test_when_nobody_comes_it_goes_on_and_stops_there_no_more(container):
    container.start(LOOP, GPUJOB_BREAKPOINT_SECONDS="1")
    assert container.script.wait(120) == 0
    notice, gone_on, total = container.log.splitlines()
    assert ("for up to 1 s" in notice, "Nobody came" in gone_on, total) == (
        True,
        True,
        "total 3",
    )


@on_each_python
def test_a_prompt_on_the_commands_own_terminal_is_announced_and_does_not_wait_for_ever(container):
    env = container.env | {"PYTHONPATH": str(HOOK), "GPUJOB_BREAKPOINT_SECONDS": "1"}
    with Screen(args=[container.python, "-B", "-c", LOOP], env=env) as screen:
        screen.expect(r"(?s)`gpujob attach job --rank 3`.*\(Pdb\).*Nobody came.*total 3")
        assert screen.finish() == 0


def test_an_exception_shows_in_a_step_and_can_be_examined_after_the_fact(container):
    container.start("""\
import pdb
def f(x): 1 / x
try:
    breakpoint()
    f(0)
except Exception: pdb.post_mortem()
""")
    assert "ZeroDivisionError" in container.send("n\nc\n")
    assert container.waiting()[0]["at"]["line"] == 2
    assert "(Pdb) 7\n" in container.send("p x + 7\nc\n")
    assert container.script.wait(120) == 0


def test_the_users_own_debugger_input_and_module_are_left_alone(container, tmp_path):
    (tmp_path / "commands").write_text("c\nc\nc\n")
    with (tmp_path / "commands").open() as commands:
        for options in (
            {"PYTHONBREAKPOINT": "0"},
            {"PYTHONBREAKPOINT": "print"},
            {"stdin": commands},
        ):
            container.start(LOOP, **options)
            assert (container.script.wait(120), "gpujob" in container.log) == (0, False)
    (tmp_path / "pdb.py").write_text("ATOMS = 7")
    container.start("import pdb; print(pdb.ATOMS)")
    assert (container.script.wait(120), container.log) == (0, "7\n")


def test_a_warm_rank_is_no_stall_shows_only_its_own_frames_and_leaves_to_save(
    start_pod, container, tmp_path
):
    script = """\
import signal, sys, time
told = []
signal.signal(signal.SIGUSR1, lambda *_: told.append(1))
while not told:
    breakpoint()
    time.sleep(0.01)
sys.exit(7)
"""
    (request := tmp_path / "stacks/request").parent.mkdir()
    pod = start_pod(
        {"train.py": script},
        env=container.env | {"PYTHONDONTWRITEBYTECODE": "1"},
        hook=str(HOOK),
        preload=["pdb"],
        stop_signal="SIGUSR1",
        stop_grace_seconds=120,
        stacks_request=str(request),
    )
    with container.terminal() as screen:
        screen.expect(r"\(Pdb\) ")
        screen.type("where\r")
        screen.expect(r"\(Pdb\) ")
        assert "supervisor" not in screen.screen
        for number in range(3):  # At first its hook would report an advance in any case.
            (tmp_path / "draft").write_text(json.dumps({"id": number, "timeout": 0.05}))
            (tmp_path / "draft").replace(request)
            until(lambda: pod.log.count('{"stacks"') > number)  # noqa: B023
        assert "Stack" not in pod.log
        pod.process.send_signal(signal.SIGTERM)
        assert pod.process.wait(120) == 7
        screen.expect("being stopped")
