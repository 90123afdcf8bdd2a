"""Runs a command, and keeps a copy of its output in a folder: `log_copy.py FOLDER COMMAND...`.

The command's output passes through this process on its way to the container's log. A thread does
all the writing to the folder, so a volume that is slow, full or hung never makes the command wait.
This is the parent and not a child, because a container's other processes are killed when its first
one ends, and the last lines matter most. `sdk/logs/whole.py` reads the files.

It runs before `setup`, on whichever Python the image has, from 3.6 on.
"""
# ruff: noqa: PTH103, PTH118, PTH123, UP037

import os
import re
import select
import signal
import sys
import threading
import time
from collections import deque
from contextlib import suppress

FORWARDED = "TERM INT HUP QUIT USR1 USR2 ALRM WINCH"
MOST_WAITING = 32 << 20  # Bytes that the volume has yet to take. Any more are left out.
LONGEST_HELD = 1 << 16  # Of an unfinished line.
PAUSE_SECONDS = 0.1  # Between writes, each of which costs a network file system a round trip.
LAST_WRITE_SECONDS = 5
# What a supervisor prints as it starts an attempt in place. See `supervisor/protocol.py`.
STARTED = re.compile(
    rb'\[gpujob\] \{"attempt":(\d+),"started":true'
    rb'(?:,"place":\["([\w-]+)",(\d+)\](?:,"rank":"(\d*)")?)?'
)


def stamp() -> bytes:
    """The time, as Kubernetes puts it before a line."""
    second, fraction = divmod(time.time(), 1)
    whole = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
    return f"{whole}.{int(fraction * 1e6):06}Z ".encode()


class Files:
    """Appends to the folder's files from a thread. What a file will not take is tried again."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._waiting: "deque[tuple[str, bytes]]" = deque()
        self._unwritten: "dict[str, bytearray]" = {}
        self._added = self._written = self._left_out = 0  # Each is changed by one thread.
        self._has_news, self._is_closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._keep_writing, daemon=True)
        self._thread.start()

    def append(self, name: str, data: bytes) -> None:
        if self._added - self._written + len(data) > MOST_WAITING:
            self._left_out += len(data)
        else:
            self._add(name, self._note_of_gap() + data)

    def close(self, name: str) -> None:
        """Wait a moment for what is left to be written."""
        self._add(name, self._note_of_gap())
        self._is_closing.set()
        self._has_news.set()
        self._thread.join(LAST_WRITE_SECONDS)

    def _note_of_gap(self) -> bytes:
        count, self._left_out = self._left_out, 0
        note = b"gpujob: %d bytes are missing here, since the claim was too slow or full\n" % count
        return b"\n" + stamp() + note if count else b""

    def _add(self, name: str, data: bytes) -> None:
        self._added += len(data)
        self._waiting.append((name, data))
        if not self._has_news.is_set():
            self._has_news.set()

    def _keep_writing(self) -> None:
        while True:
            self._has_news.wait()
            self._has_news.clear()
            is_last = self._is_closing.is_set()
            try:
                self._write_waiting()
            except OSError:
                self._has_news.set()
            if is_last:
                return
            self._is_closing.wait(PAUSE_SECONDS)

    def _write_waiting(self) -> None:
        if not self._written:
            os.makedirs(self._folder, exist_ok=True)
        for _ in range(len(self._waiting)):
            name, data = self._waiting.popleft()
            self._unwritten.setdefault(name, bytearray()).extend(data)
        for name, rest in list(self._unwritten.items()):
            # Closing it each time is what shows the lines to other clients of NFS.
            with open(os.path.join(self._folder, name), "ab", buffering=0) as file:
                while rest:
                    count = file.write(rest)
                    self._written += count
                    del rest[:count]
            del self._unwritten[name]


class Copy:
    """Turns the two streams into stamped lines, in one file for each attempt."""

    def __init__(self, files: Files) -> None:
        self._files = files
        variables = ("GPUJOB_TASK", "GPUJOB_INDEX", "GPUJOB_ATTEMPT", "RANK")
        self._task, self._index, self._attempt, rank = (os.environ.get(v, "") for v in variables)
        self._rank = rank if rank.isdecimal() else ""
        if '"Spare"' in os.environ.get("GPUJOB_FIRST_ORDER", ""):  # It has no rank yet.
            self._task = "spare"
        self._began = int(time.time() * 1000)
        self._held = {1: b"", 2: b""}  # By stream, its unfinished line.
        self._mid_line = 0  # The stream whose unfinished line the file ends with.

    @property
    def _name(self) -> str:
        return f"{self._task}.{self._index}.{self._rank}.{self._attempt}.{self._began}.log"

    def add(self, stream: int, data: bytes) -> None:
        """Pass on whole lines and the states of a progress bar, and hold the rest back."""
        data = self._held[stream] + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        end = len(data) if len(data) - end > LONGEST_HELD else end
        self._held[stream], done = data[end:], 0
        for started in STARTED.finditer(data, 0, end):
            self._write(stream, data[done : started.start()])
            self._end_line()
            done, self._attempt = started.start(), started[1].decode()
            if started[2]:  # Ranks move where a job has spares, or may shrink.
                self._task, self._index, self._rank = map(bytes.decode, started.groups(b"")[1:])
        self._write(stream, data[done:end])

    def close(self) -> None:
        for stream, held in self._held.items():
            self._write(stream, held)
        self._end_line()
        self._files.close(self._name)

    def _write(self, stream: int, data: bytes) -> None:
        if not data:
            return
        if self._mid_line != stream:
            self._end_line()
        now = stamp()
        stamped = data[:-1].replace(b"\n", b"\n" + now) + data[-1:]
        self._files.append(self._name, stamped if self._mid_line else now + stamped)
        self._mid_line = 0 if data.endswith(b"\n") else stream

    def _end_line(self) -> None:
        if self._mid_line:
            self._files.append(self._name, b"\n")
            self._mid_line = 0


def start(command: "list[str]", pipes: "dict[int, tuple[int, int]]") -> int:
    """Start the command as this process was started, but with its output in the pipes."""
    with open("/proc/self/environ", "rb") as source:  # Python may have added to os.environ.
        env = dict(entry.partition(b"=")[::2] for entry in source.read().split(b"\0") if entry)
    pid = os.fork()
    if not pid:
        for stream, (_, end) in pipes.items():
            os.dup2(end, stream)
        for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores these two.
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(command[0], command, env)
    return pid


def pass_on(source: int, stream: int, copy: Copy, most: int) -> bool:
    """Move what the pipe holds to the container's log and the copy. False at the pipe's end."""
    data = rest = os.read(source, most)
    copy.add(stream, data)
    with suppress(OSError):
        while rest:
            rest = rest[os.write(stream, rest) :]
    return bool(data)


def main(folder: str, command: "list[str]") -> int:
    pipes = {1: os.pipe(), 2: os.pipe()}
    pid = start(command, pipes)
    streams = {source: stream for stream, (source, _) in pipes.items()}
    for _, end in pipes.values():
        os.close(end)

    def forward(number: int, _: object) -> None:
        with suppress(OSError):
            os.kill(pid, number)

    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for name in FORWARDED.split():
        signal.signal(getattr(signal, "SIG" + name), forward)

    os.umask(0o002)
    copy = Copy(Files(folder))
    while True:
        ended, status = os.waitpid(-1, os.WNOHANG)  # Process 1 must reap orphans too.
        if ended == pid:
            break
        for ready in [] if ended else select.select([woken, *streams], [], [])[0]:
            if ready == woken:
                os.read(woken, 256)
            elif not pass_on(ready, streams[ready], copy, 1 << 16):
                del streams[ready]
    # One read empties a pipe. Its end might never come, if the command has left a daemon.
    for ready in select.select([*streams], [], [], 0)[0]:
        pass_on(ready, streams[ready], copy, 1 << 20)
    copy.close()
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


if __name__ == "__main__" and sys.argv[1:]:  # With no arguments, it only shows that it can run.
    os._exit(main(sys.argv[1], sys.argv[2:]))
