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
from benchmarks.measures import MEASURES, warm_up
from benchmarks.quiet_cluster import quiet_cluster


def schedule(options):
    """A machine's speed drifts, so contenders alternate and do not run in blocks."""
    for measure, (contenders, rounds) in MEASURES.items():
        if not options.only or measure.__name__ in options.only:
            for done in range(min(rounds, options.rounds)):
                for contender in contenders:
                    if contender.name not in options.without and done < contender.most_rounds:
                        yield measure, contender


async def samples(options):
    for measure, contender_class in schedule(options):
        async with fresh_arena() as arena:
            contender = contender_class(arena)
            contender.start()
            try:
                await warm_up(contender)
                async for row, sample in measure(contender, options):
                    yield row, contender.name, sample
            finally:
                contender.stop()
    if not options.only or quiet_cluster.__name__ in options.only:
        async for sample in quiet_cluster(options):
            yield sample


async def run(options, results):
    async for row, name, sample in samples(options):
        results[row][name].append(sample)
        print(f"{row}: {name}: {sample:.4g}", file=sys.stderr, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=math.inf, help="the most for any measure")
    parser.add_argument("--idle-jobs", type=int, default=10_000)
    names = [measure.__name__ for measure in (*MEASURES, quiet_cluster)]
    parser.add_argument("--only", nargs="+", choices=names)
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
