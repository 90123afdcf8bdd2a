"""Gives the pod the code and the `setup` that an order asks for, and then runs its command.

That happens within the attempt, as in a new pod. So no rank of an earlier attempt sees it, and if
it fails, the attempt has failed.
"""

from __future__ import annotations

import asyncio
import json
import os
import resource
from pathlib import Path
from typing import NoReturn

from ..launch import FIRST_ORDER_VARIABLE, UID_VARIABLE, Launch
from .code_folder import CodeFolder, Listing, listing_of
from .launcher import Launcher
from .orders import Invocation
from .peers import log
from .protocol import RUN, SPARE, Message
from .snapshots import Snapshots

_BOOTSTRAP = Path(__file__).parents[1] / "bootstrap.sh"


def report_setup(command: list[str], env: dict[str, str], launch: Launch) -> NoReturn:
    """End a second run of the bootstrap, by writing down what the command would have inherited."""
    kinds = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]
    limits = [(kind, resource.getrlimit(kind)) for kind in kinds]
    umask = os.umask(0o077)
    Path(launch.report).write_text(json.dumps([command, env, str(Path.cwd()), umask, limits]))
    os._exit(0)


class Program:
    def __init__(
        self, launcher: Launcher, snapshots: Snapshots, invocation: Invocation, first: Message
    ) -> None:
        self._launcher, self._snapshots = launcher, snapshots
        self._invocation = self._at_first = invocation
        self._first = first
        self._listing: Listing | None = None  # Of the present snapshot, once it has been read.
        self._is_broken = bool(launcher.launch.failed_setup)  # Only `setup` can mend the folder.

    def has_failed_already(self, order: Message) -> bool:
        """Whether this is the attempt that the pod was made for, and its `setup` has failed."""
        first = self._first  # A pod that had yet to start may have been told to wait for the next.
        is_first = order["attempt"] == first["attempt"] and first["step"] in (RUN, SPARE)
        return is_first and bool(self._launcher.launch.failed_setup)

    def of(self, order: Message) -> tuple[list[str], dict[str, str]]:
        return self._invocation.of(order)

    async def run(self, order: Message) -> int:
        """Run the order's attempt, and return its exit code."""
        return await self._update(order) or await self._launcher.run(*self.of(order))

    async def warm(self, order: Message) -> int:
        """Get a spare ready for the order's code. 0 means success."""
        if not (failed := await self._update(order)):
            await self._launcher.end_standby()
            await self._launcher.warm(*self.of(order))
        return failed

    async def _update(self, order: Message) -> int:
        present = self._launcher.launch
        if self.has_failed_already(order):
            return present.failed_setup
        wanted = present._replace(
            snapshot=order.get("snapshot") or present.snapshot,
            setup_run=order.get("setup_run", 0) if present.scratch else 0,
            failed_setup=0,
        )
        needs_setup = self._is_broken or wanted.setup_run != present.setup_run
        if wanted == present and not needs_setup:
            return 0
        self._is_broken = True  # Until this is over, which a newer order may prevent.
        try:
            failed = await (self._set_up(wanted, order) if needs_setup else self._unpack(wanted))
        except (OSError, ImportError) as error:
            log(f"gpujob: cannot put the new code in place: {error}\ngpujob: failed_step=unpack")
            failed = 1
        if failed:
            self._launcher.forget_files()
        self._is_broken = bool(failed)
        return failed

    async def _unpack(self, wanted: Launch) -> int:
        """Change the sent files alone."""
        present, archive = self._launcher.launch, self._snapshots.archive(wanted.snapshot)
        mounted = b"" if self._listing else self._snapshots.archive(present.snapshot)

        def update() -> None:
            old, self._listing = self._listing or listing_of(mounted), listing_of(archive)
            written = CodeFolder(wanted).update(old, self._listing, archive)
            lines = "".join(f"./{name}\n" for name in written)
            Path(wanted.state, "resent").write_bytes(os.fsencode(lines))

        await asyncio.to_thread(update)
        if failed := await self._launcher.outputs_step("resent"):
            return failed
        await self._launcher.take_up(wanted)
        return 0

    async def _set_up(self, wanted: Launch, order: Message) -> int:
        """Run the bootstrap again in an empty folder, with the variables that it first had."""
        archive = self._snapshots.archive(wanted.snapshot) if wanted.code else b""
        await self._launcher.end_standby()
        self._launcher.forget_files()
        state = Path(wanted.state)
        parts, report = state / "parts", state / "report"
        again = wanted._replace(code_parts=str(parts), report=str(report), outlives_setup=False)
        if wanted.code:
            os.chdir("/")
            parts.mkdir(exist_ok=True)
            (parts / "00").write_bytes(archive)
            self._listing = await asyncio.to_thread(listing_of, archive)
            if not wanted.own_code:  # Otherwise `outputs.sh` makes the folder anew.
                await asyncio.to_thread(CodeFolder(wanted).empty)
        command, env = self._at_first.starting_from(*_before_setup(state)).of(order)
        failed = await self._launcher.step(
            ["sh", str(_BOOTSTRAP), *command], env | again.variables()
        )
        (parts / "00").unlink(missing_ok=True)
        if failed:
            return failed
        self._launcher.keep_daemons()
        command, env, folder, umask, limits = json.loads(report.read_text())
        os.umask(umask)
        self._launcher.processes.set_limits(limits)
        self._invocation = Invocation(command, env, order)
        await self._launcher.take_up(wanted, Path(folder))
        return 0


def _before_setup(state: Path) -> tuple[list[str], dict[str, str]]:
    """The command and variables from before `setup` and uv, which `bootstrap.sh` wrote down."""

    def entries(name: str) -> list[str]:
        return os.fsdecode((state / name).read_bytes()).split("\0")[:-1]

    env = dict(entry.partition("=")[::2] for entry in entries("first-environment"))
    Launch.take_from(env)
    del env[FIRST_ORDER_VARIABLE], env[UID_VARIABLE]
    return entries("first-command"), env
