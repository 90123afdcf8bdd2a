"""The supervisor of a pod that does not restart in place. It runs the command for its `duties`."""

from __future__ import annotations

import asyncio
import os
import signal
import sys

from .duties import Duties
from .launcher import Launcher
from .processes import FORWARDED, own_environment


async def _run() -> None:
    env, launcher = own_environment(), Launcher([])
    duties = Duties(launcher, env)
    running = asyncio.ensure_future(launcher.run(sys.argv[1:], env))
    loop = asyncio.get_running_loop()
    for number in FORWARDED:
        loop.add_signal_handler(number, launcher.signal, number)
    loop.add_signal_handler(signal.SIGTERM, duties.stop, running)
    os._exit(await duties.outcome(await running))


def main() -> None:
    asyncio.run(_run())
