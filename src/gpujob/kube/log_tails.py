"""The end of a container's log, with an empty log told apart from one that cannot be read."""

import asyncio
import re
from contextlib import aclosing
from dataclasses import dataclass
from datetime import datetime

from gpujob.kube.client import Client
from gpujob.kube.errors import KubeError

_REPLY_SECONDS = 5
_MOST_BYTES = 192 * 1024
_STAMP_BYTES = 40
_MOST_PASSED_OVER = 1000
_STAMP = re.compile(r"^\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[-+]\d\d:\d\d) ", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class LogTail:
    time: datetime | None
    """Of its first line. None if the log is empty: nothing was logged, or it was just rotated.

    A kubelet counts each stored part of a long line as a line, so the time of one last line is
    that of a progress bar's latest part.
    """
    text: str

    @property
    def last_state(self) -> str:
        """What the last line shows, which for a progress bar follows its last carriage return."""
        return re.split("[\r\n]", self.text.strip())[-1]


async def read_tail(
    client: Client, namespace: str, pod: str, container: str | None, *, lines: int = 1
) -> LogTail | None:
    """Read a log's last lines. None means that it cannot be had, which is not silence."""
    read = await _read(client, namespace, pod, container, lines)
    return read and LogTail(read.time, _STAMP.sub("", read.text))


async def read_last_line(
    client: Client, namespace: str, pod: str, container: str | None, but: re.Pattern[str]
) -> LogTail | None:
    """As `read_tail`, but it passes over lines that begin with the pattern."""
    last = await read_tail(client, namespace, pod, container)
    if not (last and but.match(last.text)):
        return last
    if not (more := await _read(client, namespace, pod, container, _MOST_PASSED_OVER)):
        return None
    for line in reversed(more.text.split("\n")):
        if (stamp := _STAMP.match(line)) and not but.match(line, stamp.end()):
            return LogTail(datetime.fromisoformat(stamp[0].strip()), line[stamp.end() :])
    return LogTail(more.time, "")


async def _read(
    client: Client, namespace: str, pod: str, container: str | None, lines: int
) -> LogTail | None:
    """The last lines, each still behind its time."""
    logs = client.logs(
        pod, namespace=namespace, container=container, tail_lines=lines, timestamps=True
    )
    start = end = b""
    try:
        async with asyncio.timeout(_REPLY_SECONDS), aclosing(logs) as chunks:
            async for chunk in chunks:
                start = (start + chunk)[:_STAMP_BYTES]
                end = (end + chunk)[-_MOST_BYTES:]
        # A kubelet that cannot read a log may still answer 200, with its complaint and no time.
        time = datetime.fromisoformat(start.partition(b" ")[0].decode()) if start else None
    except (KubeError, TimeoutError, ValueError):
        return None
    return LogTail(time, end.decode(errors="replace"))
