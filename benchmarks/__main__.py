"""Runs each measure for each contender in turn, each time on a fresh control plane."""

import argparse
import asyncio
import json
import math
import sys
from collections import defaultdict
from pathlib import Path

from benchmarks import report
from benchmarks.arena import fresh_arena
from benchmarks.measures import MEASURES, launch


def schedule(options):
    """A machine's speed drifts, so contenders alternate and do not run in blocks."""
    for measure, (contenders, rounds) in MEASURES.items():
        if not options.only or measure.__name__ in options.only:
            for done in range(min(rounds, options.rounds)):
                for contender in contenders:
                    if contender.name not in options.without and done < contender.most_rounds:
                        yield measure, contender


async def run(options, results):
    for measure, contender_class in schedule(options):
        async with fresh_arena() as arena:
            contender = contender_class(arena)
            contender.start()
            try:
                await warm_up(contender)
                async for row, sample in measure(contender, options):
                    results[row][contender.name].append(sample)
                    print(f"{row}: {contender.name}: {sample:.4g}", file=sys.stderr, flush=True)
            finally:
                contender.stop()


async def warm_up(contender):
    """Start-up, connections and the API server's first-use costs are in no measure."""
    await launch(contender, 2, 64)
    await contender.arena.settle()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=math.inf, help="the most for any measure")
    parser.add_argument("--idle-jobs", type=int, default=10_000)
    parser.add_argument("--only", nargs="+", choices=[measure.__name__ for measure in MEASURES])
    parser.add_argument("--without", nargs="+", default=[], metavar="CONTENDER")
    parser.add_argument("--output", type=Path, default=Path("build/bench"))
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    results = defaultdict(lambda: defaultdict(list))
    try:
        asyncio.run(run(options, results))
    finally:  # An interrupted run keeps what it has measured.
        (options.output / "samples.json").write_text(json.dumps(results, indent=1))
        print(report.table(results))
        report.draw(results, options.output / "performance.svg")


if __name__ == "__main__":
    main()
