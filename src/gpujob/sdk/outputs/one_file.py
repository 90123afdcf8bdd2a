"""Streams one file of a run's outputs, and nothing that lies outside them."""

import asyncio
import posixpath
from collections.abc import AsyncGenerator

from gpujob.api.facts.outputs import FILES
from gpujob.api.printable import printable
from gpujob.kube import Client
from gpujob.sdk.errors import JobError
from gpujob.sdk.jobs.reading import JobRef, Target
from gpujob.sdk.live import stop
from gpujob.sdk.outputs.access import job_or_name
from gpujob.sdk.outputs.runs import open_run

# A job may make links, even while this runs. So the folder is checked once it has been entered, and
# the file once it is open.
_SEND = """
top=$(pwd -P)
refuse() { echo "it is not a plain file of the outputs" >&2; exit 2; }
cd "$1" 2>/dev/null && [ "$(pwd -P)" = "$top/${1#./}" ] && [ -f "$2" ] || refuse
exec 3<"$2"
[ "$(stat -c %d:%i "$2")" = "$(stat -Lc %d:%i /dev/fd/3)" ] || refuse
exec cat <&3
"""
_BUFFERED = 8


async def read_file(
    client: Client, target: Target, job: JobRef, path: str
) -> AsyncGenerator[bytes]:
    if {"", ".", ".."} & {*path.split("/")} or "\0" in path:
        raise JobError(printable(f"{path!r} is not a path inside the outputs of {target.name}"))
    found = await job_or_name(client, target, job)
    async with open_run(client, target.namespace, found) as (shell, run):
        folder, name = posixpath.split(f"{run.path}/{FILES}/{path}")
        chunks = asyncio.Queue[bytes | Exception | None](_BUFFERED)

        async def send() -> None:
            try:
                await shell.run(_SEND, folder, name, out=chunks.put)
            except Exception as error:
                await chunks.put(error)
            else:
                await chunks.put(None)

        sending = asyncio.create_task(send())
        try:
            while (chunk := await chunks.get()) is not None:
                if isinstance(chunk, Exception):
                    raise chunk
                yield chunk
        finally:
            await stop(sending)
