"""Measures everything that has a target, in under half an hour, and prints each beside it.

The rows beside JobSet need GPUJOB_JOBSET to name a built checkout.
"""

import argparse
import asyncio
import os
import sys
import time
import traceback
from functools import partial
from statistics import median
from typing import NamedTuple

from benchmarks import commands, goodput, jobset, measures, new_code, quiet_cluster, report
from benchmarks.__main__ import add_sizes
from benchmarks.arena import fresh_arena
from benchmarks.contenders import (
    BareClient,
    Gpujob,
    SameRequestsClient,
    TunedJobController,
    UncheckedClient,
)
from benchmarks.mass_restart import AFTER_RESTART, BEFORE_RESTART, mass_restart
from benchmarks.rounds import Results, in_rounds
from benchmarks.training import working_folder
from gpujob.local.initial_objects import wait_for_crd

ROUNDS, FAULTS = 3, 7
OURS, BARE, PEER = Gpujob.name, BareClient.name, TunedJobController.name
SAME, UNCHECKED, JOBSET = SameRequestsClient.name, UncheckedClient.name, "JobSet"

SMALL, LARGE = "Launch 512 jobs of 4 pods (s)", "Launch 1 job of 2,048 pods (s)"
NEW_PODS, PYTHON, TORCHRUN = "new pods", "in place, python", "in place, torchrun"
LOGS, LOCAL = "`logs -f` of 1 GB from 256 ranks (MB)", "A trivial `run --local` (s)"
KUBERNETES_ALONE = "Start etcd and the API server, list jobs, and stop (s)"


def _crash(restart):
    return f"Crash to next step, {restart} (s)"


class Target(NamedTuple):
    title: str
    most: float | None
    """None for a floor, which shows how near the target above it any controller could come."""
    cell: tuple[str, str]  # A row of the results, and a contender.
    over: tuple[str, str] | None = None  # The cell that it is divided by.


def _ratio(title, most, row, name, other):
    return Target(title, most, (row, name), (row, other))


def _alone(row, most):
    return Target(row, most, (row, OURS))


def targets(options):
    yield _ratio("Launch 512 jobs of 4, over a bare client", 1.6, SMALL, OURS, BARE)
    yield _ratio("Its floor: the same requests, with no controller", None, SMALL, SAME, BARE)
    yield _ratio("That floor with no schema and no rules", None, SMALL, UNCHECKED, BARE)
    yield _ratio("Launch 512 jobs of 4, over the Job controller", 0.8, SMALL, OURS, PEER)
    yield _ratio("Its floor: the same requests, with no controller", None, SMALL, SAME, PEER)
    yield _ratio("Launch 1 job of 2,048 pods, over a bare client", 1.2, LARGE, OURS, BARE)
    yield _ratio("Its floor: the same requests, with no controller", None, LARGE, SAME, BARE)
    for row in *measures.FIRST_POD_ROWS.values(), *quiet_cluster.ROWS.values():
        yield _ratio(f"{row.removesuffix(' (ms)')}, over the Job controller", 1, row, OURS, PEER)
        yield _ratio("Its floor: the same requests, with no controller", None, row, SAME, PEER)
    python, theirs = (_crash(PYTHON), OURS), (_crash(NEW_PODS), JOBSET)
    yield Target("Crash to next step, torchrun over python", 1.5, (_crash(TORCHRUN), OURS), python)
    yield Target("Restart a gang with new pods, over JobSet", 1, (_crash(NEW_PODS), OURS), theirs)
    yield Target("Restart a gang in place, over JobSet", 0.2, python, theirs)
    yield _alone(new_code.RESTART, 3)
    restart, replace = (new_code.RESTART, OURS), (new_code.REPLACE, OURS)
    yield Target("`restart --code`, over `run --replace`", 0.33, restart, replace)
    yield _alone(measures.memory_row(options.idle_jobs), 211)
    yield _alone("Writes for a job of 64 pods", 74)
    yield _alone(AFTER_RESTART.format(options.restarting_jobs), 110)
    before = BEFORE_RESTART.format(options.restarting_jobs), OURS
    yield Target("Its floor: the same jobs, before they restart", None, before)
    yield _alone(LOGS, 150)
    yield _alone(LOCAL, 3)
    yield Target("Its floor: etcd and the API server alone", None, (KUBERNETES_ALONE, BARE))


async def crashes(options):
    faults = min(FAULTS, options.rounds)
    settings = argparse.Namespace(faults=faults, healthy_seconds=4, patience=60)
    with working_folder() as folder:
        results = await goodput.recoveries([NEW_PODS, PYTHON, TORCHRUN], settings, folder)
        for restart, result in results.items():
            for seconds in result.recoveries:
                yield _crash(restart), OURS, seconds
        if os.environ.get("GPUJOB_JOBSET"):
            async for seconds in jobset.recoveries(faults, folder):
                yield _crash(NEW_PODS), JOBSET, seconds


async def edits(options):
    rounds = min(ROUNDS, options.rounds)
    for row, samples in (await asyncio.to_thread(new_code.measure, rounds)).items():
        for seconds in samples:
            yield row, OURS, seconds


async def logs(options):
    size = commands.Size("", jobs=4, ranks=256, log_bytes=10**9)
    wanted = commands.whole_log(size)
    async for _, costs in commands.on_a_cluster([size], lambda case: case == wanted):
        yield LOGS, OURS, costs[0]["memory"] / 1e6
        yield "The time that it took (s)", OURS, costs[0]["seconds"]


async def run_local(options):
    for _ in range(min(5, options.rounds)):
        yield LOCAL, OURS, (await commands.run(commands.TRIVIAL_RUN))["seconds"]
        start = time.perf_counter()
        async with fresh_arena(Gpujob.definition(), for_admins=True) as arena:
            await wait_for_crd(arena.client)
        yield KUBERNETES_ALONE, BARE, time.perf_counter() - start


def _rounds(measure, rounds, *rivals):
    return partial(in_rounds, measure, (Gpujob, *rivals), rounds)


_FOR_FIRST_PODS = TunedJobController, SameRequestsClient
PARTS = {
    "small": _rounds(
        measures.many_small_jobs, ROUNDS, BareClient, *_FOR_FIRST_PODS, UncheckedClient
    ),
    "large": _rounds(measures.one_large_job, ROUNDS, BareClient, SameRequestsClient),
    "first": _rounds(measures.first_pod, 1, *_FOR_FIRST_PODS),
    "quiet": lambda options: quiet_cluster.first_pods(
        (Gpujob, *_FOR_FIRST_PODS), min(ROUNDS, options.rounds)
    ),
    "crashes": crashes,
    "edits": edits,
    "writes": _rounds(measures.writes, 1, TunedJobController),
    "restarts": _rounds(mass_restart, 1),
    "logs": logs,
    "local": run_local,
    "memory": _rounds(measures.memory_at_scale, 1),
}


def _cells(target, results):
    cells = filter(None, [target.cell, target.over])
    samples = [results.get(row, {}).get(name) for row, name in cells]
    goal = "" if target.most is None else f"{target.most} or less"
    if not all(samples):
        return [target.title, "not measured", goal, ""]
    value = median(samples[0]) / (median(samples[1]) if target.over else 1)
    verdict = goal and ("met" if value <= target.most else "missed")
    return [target.title, f"{value:.2f} times" if target.over else f"{value:.3g}", goal, verdict]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_sizes(parser)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options, results, broken = parser.parse_args(), Results(), []
    try:
        for part in options.only:
            start = time.monotonic()
            try:
                asyncio.run(results.gather(PARTS[part](options)))
            except Exception:  # The other parts are still worth their time.
                traceback.print_exc()
                broken.append(part)
            print(f"The part {part} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    finally:
        results.save(options.output)
        print(report.table(results))
        rows = [_cells(target, results) for target in targets(options)]
        print(report.markdown(["Measure", "Median", "Target", ""], rows))
    sys.exit(f"These parts failed: {', '.join(broken)}" if broken else 0)


if __name__ == "__main__":
    main()
