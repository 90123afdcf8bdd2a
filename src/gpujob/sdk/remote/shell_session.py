"""One `sh` in a pod that runs many short scripts, each for the price of one round trip."""

import asyncio
import os
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial

from gpujob.api.printable import printable
from gpujob.kube import Client, Unreachable
from gpujob.kube.exec import run_command
from gpujob.sdk.errors import JobError
from gpujob.sdk.remote.ranks import Rank, while_running
from gpujob.sdk.tasks import stop

# A request is a line of shell text, and then the script's input. No other request is sent until
# the answer has come, so `head` cannot read too far. The answer is the script's output, its errors
# and its exit code, each followed by the random word in $1.
_LOOP = """
export LC_ALL=C
mark=$1 newline='
'
with_input() { head -c "$1" | { (eval "$2"); set -- $?; cat >/dev/null; exit "$1"; }; }
while IFS= read -r request; do
  { errors=$(eval "$request" 2>&1 >&3 3>&-); code=$?; } 3>&1
  printf '%s' "$mark$errors$mark$code$mark"
done
"""

Wrap = Callable[[Sequence[str]], Awaitable[Sequence[str]]]


async def discard(_: bytes) -> None:
    pass


class ScriptFailed(JobError):
    """A script has exited with an error. The message is the first that it printed."""

    def __init__(self, message: str, output: bytes) -> None:
        super().__init__(message)
        self.output = output


class ShellSession:
    def __init__(self, start: Callable[..., Awaitable[int]], mark: bytes) -> None:
        self._mark = mark
        self._requests = asyncio.Queue[bytes]()
        self._answer = bytearray()
        self._is_answered = asyncio.Event()
        self._turn = asyncio.Lock()
        self._shell = asyncio.ensure_future(
            start(stdin=self._input(), stdout=self._take, stderr=discard)
        )
        self._shell.add_done_callback(lambda _: self._is_answered.set())

    async def run(self, script: str, *arguments: str | bytes | int, data: bytes = b"") -> bytes:
        """Run a script with these arguments and this input, and return its output.

        Raises `ScriptFailed`, or another error if the session has ended. So has it once a call is
        cancelled, since the answer would be taken for that of the next.
        """
        text = f"set -- {' '.join(map(_quoted, arguments))}; eval {_quoted(script)}"
        request = f"with_input {len(data)} {_quoted(text)}" if data else f"{{ {text}; }} </dev/null"
        async with self._turn:
            self._requests.put_nowait(os.fsencode(f"{request}\n") + data)
            try:
                if not self._shell.done():
                    await self._is_answered.wait()
            except asyncio.CancelledError:
                self._shell.cancel()
                raise
            if self._shell.done():
                if not self._shell.cancelled():
                    self._shell.result()
                raise Unreachable("the shell in the pod has ended")
            output, errors, code, _ = bytes(self._answer).split(self._mark)
            self._answer.clear()
            self._is_answered.clear()
        if code != b"0":
            said = errors.decode(errors="replace") or f"exit code {code.decode()}"
            raise ScriptFailed(printable(said.splitlines()[0]), output)
        return output

    async def close(self) -> None:
        await stop(self._shell)

    async def _input(self) -> AsyncIterator[bytes]:
        while True:
            yield await self._requests.get()

    async def _take(self, data: bytes) -> None:
        self._answer += data
        if self._answer.endswith(self._mark) and self._answer.count(self._mark) == 3:
            self._is_answered.set()


@asynccontextmanager
async def open_shell(
    client: Client, namespace: str, rank: Rank, wrap: Wrap | None = None
) -> AsyncIterator[ShellSession]:
    """A session in the rank's container. `wrap` may put other words around the shell's."""
    mark = os.urandom(12).hex()
    words: Sequence[str] = ["sh", "-c", _LOOP, "sh", mark]
    with while_running(rank):
        words = await wrap(words) if wrap else words
        start = partial(
            run_command, client, rank.pod, words, namespace=namespace, container=rank.container
        )
        session = ShellSession(start, mark.encode())
        try:
            yield session
        finally:
            await session.close()


def _quoted(word: str | bytes | int) -> str:
    """A word for the shell, on one line."""
    text = os.fsdecode(word) if isinstance(word, bytes) else str(word)
    return shlex.quote(text).replace("\n", "'\"$newline\"'")
