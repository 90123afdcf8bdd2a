"""Runs a measure for each contender in turn, and gathers the samples."""

import json
import sys
from collections import defaultdict

from benchmarks.arena import fresh_arena
from benchmarks.measures import warm_up


async def in_rounds(measure, contenders, rounds, options):
    """Yields (row, contender's name, sample), each round on a fresh control plane.

    A machine's speed drifts, so contenders alternate and do not run in blocks.
    """
    for done in range(min(rounds, options.rounds)):
        for contender_class in (c for c in contenders if done < c.most_rounds):
            async with fresh_arena(contender_class.definition()) as arena:
                contender = contender_class(arena)
                contender.start()
                try:
                    await warm_up(contender)
                    async for row, sample in measure(contender, options):
                        yield row, contender.name, sample
                finally:
                    contender.stop()


class Results(defaultdict):
    """Maps a row to each contender's samples."""

    def __init__(self):
        super().__init__(lambda: defaultdict(list))

    async def gather(self, samples):
        async for row, name, sample in samples:
            self[row][name].append(sample)
            print(f"{row}: {name}: {sample:.4g}", file=sys.stderr, flush=True)

    def save(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "samples.json").write_text(json.dumps(self, indent=1))
