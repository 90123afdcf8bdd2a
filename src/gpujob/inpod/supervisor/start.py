"""The supervisor's entry point, and the simple supervisor that runs a single attempt."""

from __future__ import annotations

import asyncio
import os
import signal
from collections.abc import Mapping

from ..launch import Launch
from . import terminal
from .launcher import Launcher
from .main import Supervisor
from .processes import FORWARDED
from .program import report_setup
from .stalls import StallWatch
from .stopping import Stopper


def start(command: list[str], variables: Mapping[bytes, bytes]) -> None:
    """Supervise the command, and exit with the container's exit code."""
    env = {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
    launch = Launch.take_from(env)
    if launch.report:
        report_setup(command, env, launch)
    terminal.release()

    async def supervise() -> None:
        # It exits at once, since a lookup of the hub's name may be under way in a thread.
        if launch.order_file:
            os._exit(await Supervisor(command, env, launch).run())
        os._exit(await _run_once(command, env, launch))

    asyncio.run(supervise())


async def _run_once(command: list[str], env: dict[str, str], launch: Launch) -> int:
    """Run one attempt, for a pod that has `spec.stop` or a stall timeout but no InPlace."""
    launcher = Launcher(launch)
    stopper = Stopper(launcher, launch, StallWatch(launch))
    running = asyncio.ensure_future(launcher.run(command, env))
    loop = asyncio.get_running_loop()
    for number in FORWARDED:
        loop.add_signal_handler(number, launcher.signal, number)
    loop.add_signal_handler(signal.SIGTERM, stopper.stop, running)
    return await launcher.keep_outputs(await stopper.outcome(await running))
