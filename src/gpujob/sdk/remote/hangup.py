"""Ends a terminal's command when its connection is lost, as sshd would.

containerd leaves it running, and it would count as a session for ever. But a runtime does close
the input of a command that has no terminal, so such a one keeps watch beside it.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from gpujob.kube import Client
from gpujob.kube.exec import run_command
from gpujob.sdk.remote.ranks import Rank
from gpujob.sdk.remote.shell_session import discard
from gpujob.sdk.tasks import stop

_MARKED = 'export GPUJOB_SESSION="$0"; exec "$@"'
# Once its input closes, this hangs up on the session's first process, the only one with no parent
# in the container. What that has detached goes on.
_WATCH = """
cat >/dev/null
for file in $(grep -l "GPUJOB_SESSION=$0" /proc/[0-9]*/environ); do
  read -r line < "${file%/*}/stat" && set -- ${line##*) } && [ "$2" = 0 ] && kill -HUP "${line%% *}"
done
"""


@asynccontextmanager
async def with_hangup(
    client: Client, namespace: str, rank: Rank, words: Sequence[str]
) -> AsyncIterator[Sequence[str]]:
    """The words for a command that gets SIGHUP once the block, or this process, has ended."""

    async def silence() -> AsyncIterator[bytes]:
        yield await asyncio.Future[bytes]()

    session = os.urandom(8).hex()
    watch = run_command(
        client,
        rank.pod,
        ["sh", "-c", _WATCH, session],
        namespace=namespace,
        container=rank.container,
        stdin=silence(),
        stdout=discard,
        stderr=discard,
    )
    watching = asyncio.create_task(watch)
    try:
        yield ["sh", "-c", _MARKED, session, *words]
    finally:
        await stop(watching)
