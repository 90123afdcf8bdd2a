"""The node's process, as the daemon sees it."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path
from typing import IO, Self, cast

from gpujob.local import folders, messages
from gpujob.local.errors import LocalClusterError, last_words
from gpujob.local.messages import ClusterSettings, Notice, Ready
from gpujob.local.process_tree import ProcessTree
from gpujob.local.programs import Programs
from gpujob.local.sandbox import Sandbox


class NodeProcess:
    """Runs the node so that it ends with the daemon, and every pod with it."""

    def __init__(self, programs: Programs, folder: Path, is_plain: bool) -> None:
        self._folder = folder
        self._log = folder / "node.log"
        self._is_plain = is_plain
        self._clean_up()  # After a crash of the whole cluster.
        command = [sys.executable, "-P", "-m", "gpujob.local.node", str(folder)]
        with self._log.open("ab") as log:
            try:
                self._process = (
                    _start_plain(command, log)
                    if is_plain
                    else _start_in_sandbox(command, log, programs, folder)
                )
            except OSError as error:
                raise self._failure(f"did not start ({error})") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.close()
        self._clean_up()

    async def run(self, settings: ClusterSettings, ready: asyncio.Event) -> None:
        """Tell the node that the API server is up, and pass its notices on until it ends.

        Raises if no node has ever been ready, since another would fail in the same way.
        """
        reports = asyncio.StreamReader()
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reports), self._process.monitor.stdout
        )
        try:
            with cast(IO[bytes], self._process.monitor.stdin) as stdin:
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

    def _clean_up(self) -> None:
        """Remove what plain pods leave, and a sandbox's mounts would have taken with them."""
        folders.remove_links(self._folder)
        folders.remove(self._folder / "memory")

    def _failure(self, what: str) -> LocalClusterError:
        needs = "" if self._is_plain else " It needs a kernel with bridges and veth links."
        return LocalClusterError(f"The local cluster's node {what}.{last_words(self._log)}{needs}")


def _start_in_sandbox(
    command: list[str], log: IO[bytes], programs: Programs, folder: Path
) -> Sandbox:
    """Run the node as root of a user namespace, where it may build networks and sandboxes.

    It keeps the host's network, to reach the API server.
    """
    options: list[str | Path] = [
        *("--die-with-parent", "--cap-add", "ALL"),
        *("--dev-bind", "/", "/"),
        *("--tmpfs", folder / "memory"),  # For Secrets and shared memory.
    ]
    pipe = subprocess.PIPE
    return Sandbox(
        programs.path("bwrap"), options, command, run_as=0, stdin=pipe, stdout=pipe, stderr=log
    )


def _start_plain(command: list[str], log: IO[bytes]) -> ProcessTree:
    tree = ProcessTree(subprocess.PIPE, subprocess.PIPE, log)
    tree.run([*command, "--plain"], os.environ, Path())
    return tree
