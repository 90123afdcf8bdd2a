"""The first pod of a job on a cluster where nothing has happened for a minute."""

import asyncio
from contextlib import AsyncExitStack

from benchmarks.arena import fresh_arena
from benchmarks.contenders import BareClient, Gpujob, SameRequestsClient, TunedJobController
from benchmarks.measures import SIZES, launch, warm_up

CONTENDERS = (Gpujob, TunedJobController, BareClient, SameRequestsClient)
ROWS = {pods: f"First pod after a quiet minute, {size} (ms)" for pods, size in SIZES.items()}
QUIET_SECONDS = 60


async def first_pods(contenders, rounds):
    """Yields (row, contender's name, sample). Each has a control plane, so all wait together."""
    async with AsyncExitStack() as stack:
        entrants = []
        for pods in ROWS:
            for contender_class in contenders:
                arena = await stack.enter_async_context(fresh_arena(contender_class.definition()))
                contender = contender_class(arena)
                contender.start()
                stack.callback(contender.stop)
                await warm_up(contender)
                entrants.append((pods, contender))
        for _ in range(rounds):
            await asyncio.sleep(QUIET_SECONDS)
            for pods, contender in entrants:
                _, seconds = await launch(contender, 1, pods, until=1)
                yield ROWS[pods], contender.name, 1000 * seconds
                await asyncio.sleep(0.3)
