"""Makes pdb wait for `gpujob attach`, where it would read from a closed input and quit.

The hook loads this with pdb. At each stop the process holds two more deleted files open: a *note*
that says where it waits, and a Unix socket. `gpujob_attach.py` finds both through /proc, and sends
a stream over the socket. That stream is the process's input and output until the next command that
lets it run, so pdb, readline and `print` need not know of any of this.
"""
# ruff: noqa: PTH108

from __future__ import annotations

import fcntl
import io
import json
import linecache
import os
import select
import signal
import socket
import sys
import termios
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from types import FrameType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .gpujob_streams import Streams

_TIMEOUT_VARIABLE = "GPUJOB_BREAKPOINT_SECONDS"
_DEFAULT_SECONDS = 30 * 60
_SHARE_OF_PEERS_TIMEOUT = 0.9
_POLL_SECONDS = 0.2
_RETURN_SECONDS = 1.5  # For the `attach` of the last stop to find this one.
_FLUSH_SECONDS = 10
_NOTE_BYTES = 8192
_C10D = "torch.distributed.distributed_c10d"
_HOOK, _SUPERVISOR = "inpod/hook/", "inpod/supervisor/"
# What the two ends say over the socket. If it closes without a word, `attach` ends.
_INTERRUPT, _CONTINUES, _STEPS = b"i", b"c", b"s"

_Place = dict[str, Any]  # A file, a line and a function.


class Breakpoints:
    """One process's stops. Its threads take turns."""

    def __init__(self, hook: Any, streams: Streams, pdb_class: Any) -> None:
        self.hook, self.streams = hook, streams
        self._has_piped_commands = False
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        self._patch(pdb_class)

    def on_signal(self) -> None:
        """Pass the hook's signal on to the present stop, if any. Runs in the main thread."""
        if stop := self._stop:
            stop.on_signal()

    def _reset(self) -> None:
        self.was_attached = False
        self._turn = threading.RLock()
        self._stop: _Stop | None = None

    def _patch(self, pdb_class: Any) -> None:
        create, trace, prompt = pdb_class.__init__, pdb_class.set_trace, pdb_class.interaction

        def __init__(pdb: Any, *args: Any, **named: Any) -> None:  # noqa: N807
            with self.streams.without_readline():
                create(pdb, *args, **named)

        def set_trace(pdb: Any, frame: FrameType | None = None, **named: Any) -> None:
            frame = frame or sys._getframe(1)
            frame.f_trace = None  # Or Python 3.9 would tell the line that was last traced.
            pdb.gpujob_breakpoint = _place(frame, None)  # The stop is a line later before 3.13.
            trace(pdb, frame, **named)

        def interaction(pdb: Any, frame: FrameType | None, traceback: Any) -> None:
            with self._turn:
                self._interact(pdb, frame, traceback, lambda: prompt(pdb, frame, traceback))

        pdb_class.__init__, pdb_class.set_trace = __init__, set_trace
        pdb_class.interaction = interaction

    def _interact(
        self, pdb: Any, frame: FrameType | None, traceback: Any, prompt: Callable[[], None]
    ) -> None:
        self._has_piped_commands |= _has_unread_input()
        # Leave pdb alone if it runs within this debugger, or has another way to its user.
        if self._stop or not pdb.use_rawinput or self._has_piped_commands:
            prompt()
        elif frame and _SUPERVISOR in frame.f_code.co_filename:
            pdb.set_continue()  # It has stepped off the end of a script that started warm.
        elif not any(_HOOK in each.f_code.co_filename for each in _callers(frame)):
            self._stop = _Stop(self, pdb, _place(frame, traceback), is_post_mortem=not frame)
            try:
                self._stop.serve(prompt)
            finally:
                self._stop = None


class _Held(io.StringIO):
    """What pdb says on its way to the next stop, such as the exception that a step has raised."""


class _Stop:
    """From the moment that pdb stops until the program runs again."""

    def __init__(self, process: Breakpoints, pdb: Any, at: _Place, *, is_post_mortem: bool) -> None:
        self._process, self._hook, self._pdb = process, process.hook, pdb
        self._is_post_mortem = is_post_mortem
        # The *site* is the breakpoint at which the stepping began.
        if reached := vars(pdb).pop("gpujob_breakpoint", None):
            vars(pdb).pop("gpujob_site", None)
        self._at, self._is_fresh = reached or at, bool(reached) or is_post_mortem
        self._deadline = float("inf")  # For the next command on the process's own terminal.
        self._site = vars(pdb).setdefault("gpujob_site", "{file}:{line}\n".format(**self._at))
        self._held = ""
        if isinstance(pdb.stdout, _Held):
            self._held, pdb.stdout = pdb.stdout.getvalue(), sys.stdout
        self._rank = self._hook.rank or os.environ.get("GPUJOB_INDEX", "0")
        self._is_main = threading.current_thread() is threading.main_thread()
        self._attached = ExitStack()
        self._control: socket.socket | None = None

    def serve(self, prompt: Callable[[], None]) -> None:
        if self._is_skipped():
            self._go_on()
        else:
            self._pdb.do_nobreak = self._nobreak
            with closing(self._hook.open_file("gpujob-breakpoint")) as self._note:
                if self._is_main and _owns_terminal():
                    self._prompt_on_terminal(prompt)
                else:
                    with _listening() as self._server, self._attached:
                        self._prompt_when_attached(prompt)
                    if not self._continues():
                        self._pdb.stdout = _Held()
        if self._continues():
            del self._pdb.gpujob_site

    def on_signal(self) -> None:
        if self._is_overdue():
            raise EOFError
        if not (control := self._control):
            return
        is_interrupted = False
        with suppress(OSError):
            if self._hook.is_stopping:
                self._control = None
                _say(1, "The job is being stopped, so the rank goes on and can save.", before="\n")
                control.shutdown(socket.SHUT_RDWR)  # `attach` ends, and the input with it.
            else:
                is_interrupted = _INTERRUPT in control.recv(64, socket.MSG_DONTWAIT)
        if is_interrupted and self._is_main:
            raise KeyboardInterrupt

    def _prompt_on_terminal(self, prompt: Callable[[], None]) -> None:
        """Run pdb's prompt on the command's own terminal, with a deadline.

        Nobody may be looking at it, so each prompt gets only as long as an `attach` does.
        """
        pdb, seconds, is_over = self._pdb, _patience(), threading.Event()

        def wait_anew(stop: bool = False, _: str = "") -> bool:
            self._deadline = float("inf") if stop else time.monotonic() + max(seconds, 1)
            return stop

        def take(line: str) -> str:
            was_overdue, self._deadline = self._is_overdue(), float("inf")
            if was_overdue and line == "EOF":
                self._give_up()
                return "nobreak"
            return str(type(pdb).precmd(pdb, line))

        def end_input_when_overdue() -> None:
            while not is_over.wait(_POLL_SECONDS):
                if self._is_overdue():
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGWINCH)

        self._write_note(onTerminal=True)
        if self._is_fresh:
            _say(2, self._notice(seconds))
        pdb.precmd, pdb.postcmd = take, wait_anew
        pdb.preloop = lambda: (type(pdb).preloop(pdb), wait_anew())
        threading.Thread(target=end_input_when_overdue, daemon=True).start()
        try:
            prompt()
        finally:
            is_over.set()
            del pdb.precmd, pdb.postcmd, pdb.preloop

    def _is_overdue(self) -> bool:
        return time.monotonic() > self._deadline

    def _prompt_when_attached(self, prompt: Callable[[], None]) -> None:
        pdb = self._pdb
        if not self._await_attach():
            return
        print(self._held, end="")
        pdb.nosigint = True  # Or a SIGINT that is meant to stop the job would stop here.
        pdb.pyrepl_input = None  # That of Python 3.15 belongs to the terminal that it was made on.
        pdb.do_EOF = pdb.do_quit = pdb.do_q = pdb.do_exit = self._leave
        pdb.precmd = self._unless_dropped
        pdb.get_stack = lambda *start: _own_stack(*type(pdb).get_stack(pdb, *start))
        self._through_interrupts(prompt)
        if control := self._control:
            self._control = None
            with suppress(OSError):
                control.send(_CONTINUES if self._continues() else _STEPS)
                # The program may now end, and its container with it, so `attach` flushes first.
                select.select([control], [], [], _FLUSH_SECONDS)

    def _through_interrupts(self, prompt: Callable[[], None]) -> None:
        """Run the prompt, and run it again if a Ctrl-C from `attach` gets past pdb.

        pdb catches Ctrl-C only once it prompts, and one that got past it would fail the rank.
        """
        while True:
            try:
                return prompt()
            except KeyboardInterrupt:
                if not self._control:
                    raise

    def _unless_dropped(self, line: str) -> str:
        """Pass a line on to pdb, or EOF if the connection has dropped.

        readline then hands over what was typed of a line, which must not run.
        """
        with suppress(OSError):
            if not (self._control and self._control.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)):
                return "EOF"
        return str(type(self._pdb).precmd(self._pdb, line))

    def _leave(self, _: str) -> bool:
        """Leave the debugger. The rank keeps waiting here, until the next `gpujob attach`."""
        if not self._hook.is_stopping:
            advice = "To let it go on, attach again and type `continue`."
            _say(1, f"Rank {self._rank} still waits. {advice}", before="\n")
        self._attached.close()
        self._pdb.lastcmd, self._process.was_attached = "", False
        if not self._await_attach():
            return True
        # Before Python 3.13, pdb's own way to print this undoes the user's changes to variables.
        frame, line = self._pdb.stack[self._pdb.curindex]
        file, function = frame.f_code.co_filename, frame.f_code.co_name
        print(f"> {file}({line}){function}()\n-> {linecache.getline(file, line or 0).strip()}")
        return False

    def _nobreak(self, _: str) -> bool:
        """Continue, and never stop at this breakpoint again in this rank or its forks."""
        self._hook.skip(self._site)
        self._go_on()
        return True

    def _await_attach(self) -> bool:
        """Wait for a stream and start to use it. If none comes, let the program go on."""
        began, seconds = time.monotonic(), _patience()
        self._write_note(until=time.time() + seconds)
        tell_at: float | None = began + _RETURN_SECONDS * self._process.was_attached
        while time.monotonic() < began + seconds and not self._is_skipped():
            if tell_at and time.monotonic() >= tell_at:
                _say(2, self._notice(seconds))
                tell_at = None
            with suppress(socket.timeout):
                if self._accept():
                    return True
        if not self._is_skipped():
            self._give_up()
        self._go_on()
        return False

    def _give_up(self) -> None:
        _say(2, f"Nobody came to rank {self._rank}, so it goes on and skips {self._site}")
        self._hook.skip(self._site)

    def _accept(self) -> bool:
        pdb = self._pdb
        with ExitStack() as attached:
            control = attached.enter_context(self._server.accept()[0])
            control.setblocking(True)  # Whatever default the program has set.
            message, streams, *_ = socket.recv_fds(control, 64, 1)
            if not streams:
                return False
            pid, is_first = map(int, message.split())
            attached.enter_context(self._process.streams.lent(streams[0], control))
            attached.callback(vars(pdb).update, stdin=pdb.stdin, stdout=pdb.stdout)
            attached.callback(setattr, self, "_control", None)
            pdb.stdin, pdb.stdout = sys.stdin, sys.stdout
            self._attached.push(attached.pop_all())
        self._write_note(attachedPid=pid)
        if is_first and os.isatty(1):
            _say(1, f"Rank {self._rank}. `quit` leaves it waiting, and `continue` lets it go on.")
            _say(1, "`nobreak` continues, and skips this breakpoint from now on.")
            if timeout := _peers_timeout():
                _say(1, f"Peers that wait for it in a collective fail after {_length(timeout)}.")
        self._process.was_attached, self._control = True, control
        return True

    def _notice(self, seconds: float) -> str:
        command = f"gpujob attach {os.environ.get('GPUJOB_NAME', 'JOB')} --rank {self._rank}"
        if not self._hook.rank and (task := os.environ.get("GPUJOB_TASK", "worker")) != "worker":
            command += f" --task {task}"
        where = "line {line} of {file}".format(**self._at)
        return (
            f"Rank {self._rank} waits at a breakpoint, on {where}, for up to {_length(seconds)}. "
            f"To debug it, run `{command}`"
        )

    def _write_note(self, **state: object) -> None:
        container = os.environ.get("GPUJOB_CONTAINER_PID")
        note = {"rank": int(self._rank), "at": self._at, "container": container, **state}
        os.pwrite(self._note.descriptor, json.dumps(note).encode().ljust(_NOTE_BYTES), 0)

    def _is_skipped(self) -> bool:
        return bool(self._hook.is_stopping or self._hook.is_skipped(self._site))

    def _go_on(self) -> None:
        if not self._is_post_mortem:
            self._pdb.set_continue()

    def _continues(self) -> bool:
        pdb = self._pdb
        return self._is_post_mortem or (pdb.stoplineno == -1 and pdb.stopframe is pdb.botframe)


@contextmanager
def _listening() -> Iterator[socket.socket]:
    """A socket with no name, which only those who may look into this process can reach."""
    path = f"/dev/shm/gpujob-prompt.{os.getpid()}"
    with socket.socket(socket.AF_UNIX) as server, ExitStack() as undo:
        server.bind(path)
        undo.callback(os.close, os.open(path, os.O_PATH))
        os.unlink(path)
        server.listen()
        server.settimeout(_POLL_SECONDS)
        yield server


def _patience() -> float:
    """How long to wait: by default not so long that the peers would give up."""
    if given := os.environ.get(_TIMEOUT_VARIABLE):
        if given.isdecimal() and len(given) < 10:
            return int(given)
        _say(2, f"{_TIMEOUT_VARIABLE} is not used, since {given!r} is no number of seconds.")
    return min(_DEFAULT_SECONDS, _SHARE_OF_PEERS_TIMEOUT * (_peers_timeout() or float("inf")))


def _peers_timeout() -> float | None:
    """The shortest timeout of the collectives that other ranks can share with this one."""
    found = []
    for group in list(getattr(getattr(sys.modules.get(_C10D), "_world", None), "pg_map", ())):
        with suppress(RuntimeError, AttributeError):  # Not every backend tells it.
            backends = map(group._get_backend, group._device_types if group.size() > 1 else ())
            found += [backend.options._timeout.total_seconds() for backend in backends]
    return min(found, default=None)


def _owns_terminal() -> bool:
    """Whether pdb can ask the user directly, as under `gpujob run -it`."""
    with suppress(AttributeError, OSError, ValueError):
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    return False


def _has_unread_input() -> bool:
    with suppress(OSError):
        return not os.isatty(0) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False


def _place(frame: FrameType | None, traceback: Any) -> _Place:
    """Where the frame is or, with none, where the exception was raised."""
    line = frame.f_lineno if frame else 0
    traceback = None if frame else getattr(traceback, "__traceback__", traceback)
    while traceback:
        frame, line, traceback = traceback.tb_frame, traceback.tb_lineno, traceback.tb_next
    file, function = (frame.f_code.co_filename, frame.f_code.co_name) if frame else ("", "")
    return {"file": file.encode(errors="replace").decode(), "line": line or 0, "function": function}


def _own_stack(stack: list[Any], current: int) -> tuple[list[Any], int]:
    """pdb's stack and its place in it, without the supervisor's frames below a warm start."""
    ours = (n + 1 for n, (frame, _) in enumerate(stack) if _SUPERVISOR in frame.f_code.co_filename)
    first = min(max(ours, default=0), current)
    return stack[first:], current - first


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _length(seconds: float) -> str:
    return f"{seconds // 60:.0f} minutes" if seconds >= 120 else f"{seconds:.0f} s"


def _say(descriptor: int, text: str, before: str = "") -> None:
    with suppress(OSError):
        os.write(descriptor, f"{before}[gpujob] {text.rstrip()}\n".encode())
