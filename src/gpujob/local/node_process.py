"""The node's process, as the daemon sees it."""

import asyncio
import subprocess
import sys
from pathlib import Path
from typing import IO, Self, cast

from gpujob.local import messages
from gpujob.local.errors import LocalClusterError, last_words
from gpujob.local.messages import Notice, Ready, Settings
from gpujob.local.programs import Programs
from gpujob.local.sandbox import Sandbox


class NodeProcess:
    """Runs the node as root of a user namespace, where it may build networks and sandboxes.

    Every pod descends from its PID namespace, and so ends with it. It keeps the host's network,
    to reach the API server.
    """

    def __init__(self, programs: Programs, folder: Path) -> None:
        self._log = folder / "node.log"
        options: list[str | Path] = [
            *("--die-with-parent", "--cap-add", "ALL"),
            *("--dev-bind", "/", "/"),
            *("--tmpfs", folder / "memory"),  # For Secrets and shared memory.
        ]
        with self._log.open("ab") as log:
            try:
                self._sandbox = Sandbox(
                    programs.path("bwrap"),
                    options,
                    [sys.executable, "-P", "-m", "gpujob.local.node", str(folder)],
                    run_as=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                )
            except OSError as error:
                raise self._failure(f"did not start ({error})") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sandbox.close()

    async def run(self, settings: Settings, ready: asyncio.Event) -> None:
        """Tell the node that the API server is up, and pass its notices on until it ends.

        Raises if no node has ever been ready, since another would fail in the same way.
        """
        reports = asyncio.StreamReader()
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reports), self._sandbox.monitor.stdout
        )
        try:
            with cast(IO[bytes], self._sandbox.monitor.stdin) as stdin:
                stdin.write(messages.encode(settings))
            async for line in reports:
                match messages.read_report(line):
                    case Ready():
                        ready.set()
                    case Notice() as notice:
                        messages.report(notice)
        except BrokenPipeError:
            pass
        finally:
            pipe.close()
        if not ready.is_set():
            raise self._failure("ended")

    def keeps_ending(self) -> LocalClusterError:
        return LocalClusterError(f"The local cluster's node keeps ending.{last_words(self._log)}")

    def _failure(self, what: str) -> LocalClusterError:
        return LocalClusterError(
            f"The local cluster's node {what}.{last_words(self._log)} It needs to create mount, "
            "PID and network namespaces, a bridge and veth links; a container may forbid these "
            "unless it is privileged."
        )
