"""A command under bubblewrap, in user, mount and PID namespaces of its own."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from gpujob.local import linux


class Sandbox:
    """A running command that can be killed with all its descendants, by its PID namespace."""

    def __init__(
        self,
        bwrap: Path,
        options: Sequence[str | Path],
        command: Sequence[str],
        *,
        run_as: int,
        stdin: int,
        stdout: int,
        stderr: int | IO[bytes],
        env: Mapping[str, str] | None = None,
    ) -> None:
        """Start the command, with this process's user and group appearing as `run_as`.

        Raises OSError if the namespaces cannot be made. Later failures show in `close`.
        """
        with contextlib.ExitStack() as undo, contextlib.ExitStack() as stack:
            arguments = stack.enter_context(_in_memory(options))
            info, their_info = _pipe(stack, stack)
            their_gate, gate = _pipe(stack, stack)
            self._status, their_status = _pipe(undo, stack)
            descriptors = {
                "--args": arguments,  # Unlike a command line, hidden from other users.
                "--info-fd": their_info.fileno(),
                "--userns-block-fd": their_gate.fileno(),
                "--json-status-fd": their_status.fileno(),
            }
            flags = [word for flag, fd in descriptors.items() for word in (flag, str(fd))]
            self.monitor = subprocess.Popen(
                [bwrap, "--unshare-user", "--unshare-pid", *flags, "--", *command],
                pass_fds=tuple(descriptors.values()),
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                env=env,
                start_new_session=True,
            )
            undo.callback(self.monitor.wait)
            undo.callback(self.monitor.kill)
            their_info.close()
            if not (description := info.read()):
                raise OSError("bubblewrap could not create its namespaces")
            self.init = linux.ProcessHandle(json.loads(description)["child-pid"])
            undo.callback(self.init.close)
            undo.callback(self.kill)
            _map_ids(self.init.pid, run_as)
            gate.write(b"\n")
            undo.pop_all()

    def kill(self) -> None:
        self.init.send(signal.SIGKILL)

    def close(self) -> int | None:
        """Kill whatever still runs, and wait until it has gone.

        Returns the command's exit status as a shell gives it, or None if it never started.
        """
        self.kill()
        self.monitor.wait()
        self.init.wait()
        self.init.close()
        with self._status:
            for line in self._status:
                if (code := json.loads(line).get("exit-code")) is not None:
                    return int(code)
        return None


def _map_ids(pid: int, inner: int) -> None:
    Path(f"/proc/{pid}/setgroups").write_text("deny")
    for name, own in ("uid_map", os.geteuid()), ("gid_map", os.getegid()):
        target = Path(f"/proc/{pid}/{name}")
        try:
            # Root keeps its reach over other users' files only if their ids are mapped too.
            target.write_text(swapped_ids(Path(f"/proc/self/{name}").read_text(), own, inner))
        except PermissionError:
            target.write_text(f"{inner} {own} 1")


def swapped_ids(our_map: str, own: int, inner: int) -> str:
    """Return an id map for a child namespace: every id that we have, with two trading places."""
    swap = {inner: own, own: inner}
    lines = []
    for line in our_map.splitlines():
        first, _, count = map(int, line.split())
        end = first + count
        for outer in sorted(outer for outer in swap if first <= outer < end):
            lines += [(first, first, outer - first), (swap[outer], outer, 1)]
            first = outer + 1
        lines.append((first, first, end - first))
    return "".join(f"{inside} {outside} {count}\n" for inside, outside, count in lines if count)


@contextlib.contextmanager
def _in_memory(options: Sequence[str | Path]) -> Iterator[int]:
    words = [os.fsencode(option) for option in options]
    if any(b"\0" in word for word in words):
        raise OSError("a variable or a path holds a NUL byte")
    with tempfile.TemporaryFile() as file:
        file.write(b"".join(word + b"\0" for word in words))
        file.seek(0)
        yield file.fileno()


def _pipe(
    closes_reader: contextlib.ExitStack, closes_writer: contextlib.ExitStack
) -> tuple[IO[bytes], IO[bytes]]:
    reader, writer = os.pipe()
    return (
        closes_reader.enter_context(os.fdopen(reader, "rb")),
        closes_writer.enter_context(os.fdopen(writer, "wb", buffering=0)),
    )
