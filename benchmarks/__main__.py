"""Runs every measure of the controller, for all its contenders and rounds, and draws the chart."""

import argparse
import asyncio
import math
from pathlib import Path

from benchmarks import measures, quiet_cluster, report
from benchmarks.contenders import Gpujob
from benchmarks.mass_restart import mass_restart
from benchmarks.rounds import Results, in_rounds

MEASURES = measures.MEASURES | {mass_restart: ((Gpujob,), 1)}


def add_sizes(parser):
    parser.add_argument("--rounds", type=int, default=math.inf, help="the most for any measure")
    parser.add_argument("--idle-jobs", type=int, default=10_000)
    parser.add_argument("--restarting-jobs", type=int, default=200)
    parser.add_argument("--output", type=Path, default=Path("build/bench"))


async def run(options, results):
    def taking_part(contenders):
        return [each for each in contenders if each.name not in options.without]

    for measure, (contenders, rounds) in MEASURES.items():
        if measure.__name__ in options.only:
            await results.gather(in_rounds(measure, taking_part(contenders), rounds, options))
    if "quiet_cluster" in options.only:
        contenders = taking_part(quiet_cluster.CONTENDERS)
        await results.gather(quiet_cluster.first_pods(contenders, min(5, options.rounds)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_sizes(parser)
    names = [*(measure.__name__ for measure in MEASURES), "quiet_cluster"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--without", nargs="+", default=[], metavar="CONTENDER")
    options, results = parser.parse_args(), Results()
    try:
        asyncio.run(run(options, results))
    finally:  # An interrupted run keeps what it has measured.
        results.save(options.output)
        print(report.table(results))
        report.draw(results, options.output / "performance.svg")


if __name__ == "__main__":
    main()
