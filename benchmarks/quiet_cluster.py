"""The first pod of a job on a cluster where nothing has happened for a minute."""

import asyncio
from contextlib import AsyncExitStack

from benchmarks.arena import fresh_arena
from benchmarks.contenders import BareClient, Gpujob, SameRequestsClient, TunedJobController
from benchmarks.measures import launch, warm_up

CONTENDERS = (Gpujob, TunedJobController, BareClient, SameRequestsClient)
ROWS = {1: "a job of 1", 2: "a gang of 2"}  # Only a gang needs to know which schedulers there are.
QUIET_SECONDS = 60


async def quiet_cluster(options):
    """Yields (row, contender's name, sample). Each has a control plane, so all wait together."""
    async with AsyncExitStack() as stack:
        entrants = []
        for pods in ROWS:
            for contender_class in CONTENDERS:
                contender = contender_class(await stack.enter_async_context(fresh_arena()))
                contender.start()
                stack.callback(contender.stop)
                await warm_up(contender)
                entrants.append((pods, contender))
        for _ in range(min(5, options.rounds)):
            await asyncio.sleep(QUIET_SECONDS)
            for pods, contender in entrants:
                _, seconds = await launch(contender, 1, pods, until=1)
                row = f"First pod after a quiet minute, {ROWS[pods]} (ms)"
                yield row, contender.name, 1000 * seconds
                await asyncio.sleep(0.3)
