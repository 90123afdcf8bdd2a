"""What a user waits for on a full cluster: 10,000 jobs, and one with 256 ranks and a 1 GB log.

`python -m benchmarks.commands` runs the real CLI against a real API server, first at a tenth of
that size. No controller runs: `crowd` stores the jobs and pods. Their logs come through the API
server from the stand-in in `kubelet`. For `logs -f` the ranks share the gigabyte, and for
`progress` rank 0 has all of it. Each figure is the median of up to five runs.
"""

import argparse
import asyncio
import compileall
import json
import os
import sys
import time
from dataclasses import dataclass
from statistics import median

import gpujob
from benchmarks import kubelet, report
from benchmarks.arena import fresh_arena
from benchmarks.crowd import FAILED, RUNNING, WAITING, Crowd


@dataclass(frozen=True)
class Size:
    name: str
    jobs: int
    ranks: int
    log_bytes: int

    @property
    def wide_job(self):
        return f"wide-{self.ranks}"


@dataclass(frozen=True)
class Case:
    title: str
    arguments: str
    useful: str
    """A pattern. Output counts from when it matches, so a heading or a spinner does not."""
    terminal: bool = True
    stop: str = ""
    """How the stopwatch knows that a command which never ends has shown everything."""
    log_lines: int = 1000


SIZES = Size("tenth", 1_000, 26, 10**8), Size("full", 10_000, 256, 10**9)
MOST_RUNS, ENOUGH_SECONDS = 5, 3  # A slow command runs once.
TRIVIAL_RUN = Case(
    "`run --local`, a trivial job", "run --no-settings --local echo hello", r"\]\S* hello"
)
WITHOUT_A_CLUSTER = {Case("`--help`", "--help", "Usage:"): 21, TRIVIAL_RUN: 5}  # And how often.


def whole_log(size):
    each = size.log_bytes // kubelet.LINE_BYTES // size.ranks
    stop = f"--lines={size.ranks * each}"
    return Case("`logs -f`, in a pipe", f"logs -f {size.wide_job}", "loss=", False, stop, each)


def cases(size):
    wide, lines = size.wide_job, size.log_bytes // kubelet.LINE_BYTES
    each = lines // size.ranks
    succeeded = f"--until={size.jobs * 87 // 100:,} succeeded"
    return [
        Case("`list`", "list", RUNNING),
        Case("`list -o json`, in a pipe", "list -o json", RUNNING, terminal=False),
        Case("`top`", "top", "in use", stop=succeeded),
        Case("`usage`", "usage", "train-"),
        Case("`why`, a job that waits for GPUs", f"why {WAITING}", "Held by"),
        Case("`why`, a failed job", f"why {FAILED}", "RuntimeError"),
        Case("`why`, the wide job", f"why {wide}", "Running"),
        Case("`describe`, the wide job", f"describe {wide}", "Running"),
        Case("`describe`, every job", "describe", RUNNING),
        Case("`progress`", f"progress {wide}", "step ", log_lines=lines),
        Case("`progress`, in a pipe", f"progress {wide}", "step ", False, log_lines=lines),
        Case(
            "`logs -f --tail 10`",
            f"logs -f --tail 10 {wide}",
            "loss=",
            True,
            f"--lines={size.ranks * 10}",
            each,
        ),
        whole_log(size),
    ]


async def run(case, *options, kubeconfig=os.devnull):
    flags = filter(None, [f"--useful={case.useful}", "--terminal" * case.terminal, case.stop])
    command = sys.executable, "-m", "gpujob", *options, *case.arguments.split()
    stopwatch = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "benchmarks.stopwatch", *flags, "--", *command),
        env=os.environ | {"KUBECONFIG": str(kubeconfig)},
        stdout=asyncio.subprocess.PIPE,
    )
    answer, _ = await stopwatch.communicate()
    if stopwatch.returncode:
        raise RuntimeError(f"{case.title} failed")
    return json.loads(answer)


async def runs_on(arena, namespace, case):
    costs, start = [], time.monotonic()
    while len(costs) < MOST_RUNS and time.monotonic() - start < ENOUGH_SECONDS:
        before = arena.cpu_seconds()
        cost = await run(case, "-n", namespace, kubeconfig=arena.cluster.kubeconfig)
        costs.append(cost | {"server": arena.cpu_seconds() - before})
    return costs


async def on_a_cluster(sizes, is_wanted):
    async with fresh_arena() as arena, kubelet.serving(arena.kubelet_tls) as node:
        namespace = await arena.new_namespace()
        crowd = Crowd(arena, namespace, node.port)
        for size in sizes:
            await crowd.grow(size.jobs, size.wide_job, size.ranks)
            for case in filter(is_wanted, cases(size)):
                node.lines = case.log_lines
                yield case, await runs_on(arena, namespace, case)


async def measure(sizes, only, results):
    def is_wanted(case):
        return not only or case.arguments.split()[0].lstrip("-") in only

    def keep(case, costs):
        cost = {key: median(cost[key] for cost in costs) for key in costs[0]}
        results.setdefault(case.title, []).append(cost)
        print(f"{case.title}: {cost['first']:.2f} s of {cost['seconds']:.2f}", file=sys.stderr)

    compileall.compile_dir(gpujob.__path__[0], quiet=1)  # As an installer does.
    for case in filter(is_wanted, WITHOUT_A_CLUSTER):
        keep(case, [await run(case) for _ in range(WITHOUT_A_CLUSTER[case])])
    if any(map(is_wanted, cases(sizes[0]))):
        async for case, costs in on_a_cluster(sizes, is_wanted):
            keep(case, costs)


def _seconds(value):
    return f"{value:.3f}" if value < 0.2 else f"{value:.2f}"


_COLUMNS = {
    "First output, s": lambda cost: _seconds(cost["first"]),
    "Total, s": lambda cost: _seconds(cost["seconds"]),
    "Peak memory, MB": lambda cost: f"{cost['memory'] / 1e6:.0f}",
    "Output, kB": lambda cost: f"{cost['output'] / 1e3:,.1f}",
    "Its CPU, s": lambda cost: f"{cost['cpu']:.2f}",
    "Server's CPU, s": lambda cost: f"{cost['server']:.2f}" if "server" in cost else "",
}


def table(sizes, results):
    rows = [
        [title, *(" / ".join(map(cell, costs)) for cell in _COLUMNS.values())]
        for title, costs in results.items()
    ]
    return report.markdown([f"Command ({' / '.join(s.name for s in sizes)})", *_COLUMNS], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenth", action="store_true", help="leave out the full size")
    parser.add_argument("--only", nargs="+", metavar="COMMAND", help="such as list, or help")
    options = parser.parse_args()
    sizes, results = SIZES[:1] if options.tenth else SIZES, {}
    try:
        asyncio.run(measure(sizes, options.only, results))
    finally:  # An interrupted run keeps what it has measured.
        print(table(sizes, results))


if __name__ == "__main__":
    main()
