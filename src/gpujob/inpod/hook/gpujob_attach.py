"""The pod's end of `gpujob attach`, run through `exec`: `gpujob_attach.py [PID [COLUMNS LINES]]`.

With no argument it lists the processes that wait at a breakpoint. With one, it joins its own input
and output to that process's pdb, and to each later stop of the same rank. With a size, the input is
the keys of a terminal.

The process gets one end of a terminal or a socket that this program makes. So however this program
ends, pdb's input ends and the process goes back to waiting. `gpujob_debugger.py` is the other side.
"""
# ruff: noqa: PTH115

from __future__ import annotations

import fcntl
import glob
import json
import os
import re
import select
import signal
import socket
import struct
import sys
import termios
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

_FILE = re.compile(r"/gpujob-(breakpoint|prompt)\.(\d+) \(deleted\)$")
_INTERRUPT, _CONTINUES, _STEPS = b"i", b"c", b"s"
_CTRL_C, _CTRL_D = b"\x03", b"\x04"
_QUICK_POLL_SECONDS, _SLOW_POLL_SECONDS = 0.01, 0.3
_SOON_SECONDS = 1  # A stop within this time is looked for often, and only in the same process.

Note = dict[str, Any]


def waiting(pid: object = "[0-9]*") -> list[Note]:
    """The note of each process that is at a breakpoint, with its `pid` and its `prompt` socket."""
    files: dict[int, dict[str, str]] = {}
    for link in glob.iglob(f"/proc/{pid}/fd/*"):  # noqa: PTH207
        with suppress(OSError):
            # A fork holds its parent's files too.
            if (found := _FILE.search(os.readlink(link))) and found[2] == link.split("/")[2]:
                files.setdefault(int(found[2]), {})[found[1]] = link
    notes = []
    for owner, links in sorted(files.items()):
        with suppress(OSError, KeyError, ValueError):  # It is just stopping, or going on.
            note = json.loads(Path(links["breakpoint"]).read_bytes())
            notes.append(note | {"pid": owner, "prompt": links.get("prompt")})
    # A pod that is a plain process sees those of all others.
    return [note for note in notes if note["container"] == os.environ.get("GPUJOB_CONTAINER_PID")]


class Session:
    def __init__(self, note: Note, size: list[int]) -> None:
        self._pid, self._rank = note["pid"], note["rank"]
        self._is_terminal, self._has_input_ended = bool(size), False
        self._control: socket.socket | None = None
        if self._is_terminal:
            self._ours, self._theirs = os.openpty()
            fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("HHHH", *size[::-1], 0, 0))
        else:
            self._socket, theirs = socket.socketpair()
            self._ours, self._theirs = self._socket.fileno(), theirs.detach()
        signal.signal(signal.SIGTERM, lambda *_: self._end("Another attach has taken over."))
        threading.Thread(target=self._pass_input, daemon=True).start()

    def run(self, note: Note) -> NoReturn:
        # End an earlier `attach`, whose connection may have dropped without its knowing.
        if earlier := note.get("attachedPid"):
            with suppress(OSError):
                os.kill(earlier, signal.SIGTERM)
        outcome = self._serve(note, is_first=True)
        while outcome in (_CONTINUES, _STEPS):
            outcome = self._serve(self._next_stop(continues=outcome == _CONTINUES))
        self._end_with_the_process(after_prompt=True)
        self._end()

    def _end_with_the_process(self, *, after_prompt: bool = False) -> None:
        if not Path(f"/proc/{self._pid}/fd/1").is_symlink():
            _write(1, b"\r\n" * (after_prompt and self._is_terminal))
            self._end("The process has ended. Its output is in the log.")

    def _serve(self, note: Note, *, is_first: bool = False) -> bytes:
        """Give one stop the stream, and return how the process left it."""
        self._pid = note["pid"]
        with suppress(OSError), socket.socket(socket.AF_UNIX) as control:
            control.connect(note["prompt"])
            socket.send_fds(control, [b"%d %d" % (os.getpid(), is_first)], [self._theirs])
            self._control = control
            try:
                self._pass_output(None, control)
                return control.recv(1)
            finally:
                self._control = None
                self._pass_output(_QUICK_POLL_SECONDS)
        return b""

    def _next_stop(self, *, continues: bool) -> Note:
        began, has_told = time.monotonic(), False
        while True:
            if continues and self._has_run_out_of_commands():
                self._end()
            is_soon = time.monotonic() < began + _SOON_SECONDS
            for note in waiting(self._pid) if is_soon else waiting():
                if note["rank"] == self._rank and "until" in note:
                    return note
            self._end_with_the_process()
            if continues and not (is_soon or has_told):
                has_told = True
                self._say(f"Rank {self._rank} runs on, or waits for peers that have stopped too.")
                self._say("Its next stop shows here. Ctrl-C leaves.")
            self._pass_output(_QUICK_POLL_SECONDS if is_soon else _SLOW_POLL_SECONDS)

    def _has_run_out_of_commands(self) -> bool:
        return self._has_input_ended and not any(
            fcntl.ioctl(self._theirs, termios.FIONREAD, bytes(4))
        )

    def _pass_input(self) -> None:
        with suppress(OSError):
            while data := os.read(0, 4096):
                control = self._control
                _write(self._ours, data)
                if self._is_terminal:
                    self._act_on_keys(data, control)
        if self._is_terminal:
            os._exit(0)
        self._socket.shutdown(socket.SHUT_WR)
        self._has_input_ended = True

    def _act_on_keys(self, keys: bytes, control: socket.socket | None) -> None:
        """Ctrl-C interrupts the prompt. It never reaches a running program, which it would kill."""
        if not control and (_CTRL_C in keys or _CTRL_D in keys):
            os._exit(0)
        if control and _CTRL_C in keys:
            threading.Thread(target=self._interrupt, args=[control], daemon=True).start()

    def _interrupt(self, control: socket.socket) -> None:
        """Signal until the process has read the request. readline misses one between two keys."""
        with suppress(OSError, ValueError):
            control.send(_INTERRUPT)
            while any(fcntl.ioctl(control, termios.TIOCOUTQ, bytes(4))):
                os.kill(self._pid, signal.SIGWINCH)
                time.sleep(_SLOW_POLL_SECONDS)

    def _pass_output(self, seconds: float | None, control: socket.socket | None = None) -> None:
        """Copy output until there has been none for so long, or `control` has news."""
        sources: list[Any] = [self._ours, control] if control else [self._ours]
        while self._ours in select.select(sources, [], [], seconds)[0]:
            _write(1, os.read(self._ours, 65536))

    def _say(self, text: str) -> None:
        ending = "\r\n" if self._is_terminal else "\n"
        _write(1 if self._is_terminal else 2, f"[gpujob] {text}{ending}".encode())

    def _end(self, reason: str = "") -> NoReturn:
        signal.alarm(1)  # A dropped connection takes no more output.
        if reason:
            self._say(reason)
        os._exit(0)


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


if __name__ == "__main__":
    if not sys.argv[1:]:
        print(json.dumps(waiting()))
    elif notes := waiting(int(sys.argv[1])):
        Session(notes[0], [*map(int, sys.argv[2:])]).run(notes[0])
    else:
        sys.exit("[gpujob] The rank has just gone on.")
