"""The time from a fault to the next training step, for each way of restarting."""

import argparse
import asyncio
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.arena import each
from benchmarks.losses import print_losses
from benchmarks.training import (
    PYTHON,
    START_SECONDS,
    TORCHRUN,
    Training,
    remove_job,
    working_folder,
)
from gpujob.kube import connect
from gpujob.local import LocalCluster
from gpujob.local.control_plane import ControlPlane
from gpujob.local.programs import ensure_programs
from tests.support.cluster import Cluster
from tests.support.specs import job_document, short
from tests.support.stage import GPUJOBS, install_crd, open_stage

IN_PLACE = {"recovery": {"mode": "InPlace"}}
OWN_RESTARTS = ["torchrun", "--standalone", "--nproc-per-node=2", "--max-restarts=99", PYTHON[1]]
# Each has two ranks. torchrun's own restarts get the easier task, with both in one pod.
CONTENDERS = {
    "new pods": (PYTHON, {}),
    "torchrun --max-restarts": (OWN_RESTARTS, {"replicas": 1, "plugins": {}}),
    "in place, python": (PYTHON, IN_PLACE),
    "in place, torchrun": (TORCHRUN, IN_PLACE),
}


class Result(NamedTuple):
    recoveries: list
    steps_a_second: float
    helpers_cpu_share: float


async def measure(client, training, command, fields, faults, options):
    """Ends at the first fault that is not recovered from."""
    name = training.folder.name
    spec = short(2, command=[*command, name], plugins={"pytorch": []}, maxRetry=99) | fields
    await client.create(GPUJOBS, job_document(spec, name), namespace="default")
    await training.first_step_born_after(0, START_SECONDS)
    await asyncio.sleep(1)
    first = training.steps()[-1]
    await asyncio.sleep(options.healthy_seconds)
    last = training.steps()[-1]
    recoveries = []
    with suppress(TimeoutError):
        for _ in range(faults):
            recoveries.append(await training.recovery(options.patience))
            print(f"{name}: {recoveries[-1]:.3f} s", file=sys.stderr)
            await asyncio.sleep(1)
            # Real faults are hours apart, and so meet no back-off.
            calm = {"status": {"backoff": None}}
            await client.patch(GPUJOBS, name, calm, namespace="default", subresource="status")
    await remove_job(client, name)
    took = last.time - first.time
    cpu = last.helpers_cpu - first.helpers_cpu
    return Result(recoveries, (last.number - first.number) / took, cpu / took)


async def recoveries(names, options, folder):
    results = {}
    with LocalCluster(workdir=folder) as cluster:
        async with connect(kubeconfig=cluster.kubeconfig) as client:
            for number, name in enumerate(names):
                left, times = options.faults, []
                while left > 0:
                    training = Training(folder / f"run-{number}-{left}")
                    result = await measure(client, training, *CONTENDERS[name], left, options)
                    times += result.recoveries
                    left -= len(result.recoveries) + 1
                    results[name] = result._replace(recoveries=times)
    return results


def print_recoveries(results, faults):
    print("| Restart | Median | Range | Recovered | Training, at a fault a minute | Steps/s |")
    print("|---|---|---|---|---|---|")
    medians = {name: median(r.recoveries) for name, r in results.items() if r.recoveries}
    for name, lost in medians.items():
        times = results[name].recoveries
        print(
            f"| {name} | {lost:.2f} s | {min(times):.2f} to {max(times):.2f} s "
            f"| {len(times)} of {faults} | {1 - lost / 60:.1%} "
            f"| {results[name].steps_a_second:.0f} |"
        )
    print()
    others = [lost for name, lost in medians.items() if "in place" not in name]
    for name, result in results.items():
        if name not in medians:
            print(f"{name}: never recovered")
        elif "in place" in name and others:
            print(f"{name}: {medians[name] / min(others):.3f} of the faster other (target: 0.2)")
        if name == "in place, python":
            share = result.helpers_cpu_share
            print(f"Supervisor and standby, in a healthy run: {share:.3%} of a CPU (target: 1%)")


async def requests_of_a_restart(stage, pods, fields):
    """The controller's alone. New pods also cost a scheduler's and a kubelet's, and Events."""
    await stage.start_controller()
    await stage.submit(short(pods, command=PYTHON, **fields))
    await each(await stage.pods(pods), stage.run_pods)
    await stage.status(phase="Running")
    await stage.quiet()
    stage.proxy.clear()
    await stage.edit(request={"id": "1", "action": "RestartJob"})
    await stage.status(phase="Pending", attempt=1)
    await stage.quiet()
    await stage.pods(pods, attempt=1)
    return Counter(f"{request.verb} {request.resource}" for request in stage.proxy.requests())


async def print_requests(pods, folder):
    with ControlPlane(ensure_programs(), folder) as plane:
        plane.start_api_server()
        plane.wait_for_api_server()
        cluster = Cluster(plane.kubeconfig)
        install_crd(cluster)
        for name, fields in {"new pods": {}, "in place": IN_PLACE}.items():
            async with open_stage(cluster, cluster.create_namespace(), folder) as stage:
                counts = await requests_of_a_restart(stage, pods, fields)
            print(f"Restarting {pods} pods, {name}: {counts.total()} requests, {dict(counts)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=5, help="crashes for each contender")
    parser.add_argument("--healthy-seconds", type=float, default=4)
    parser.add_argument("--patience", type=float, default=20, help="seconds for one recovery")
    parser.add_argument("--evictions", type=int, default=3, help="for each contender")
    parser.add_argument("--silences", type=int, default=1, help="silent nodes, likewise")
    parser.add_argument("--loss-patience", type=float, default=300, help="seconds for one of those")
    parser.add_argument("--minutes", type=int, default=10, help="with a fault in each; 0 skips it")
    parser.add_argument("--pods", type=int, default=1024, help="for counting requests; 0 skips it")
    parser.add_argument("--only", default="", help="the contenders whose names contain this")
    options = parser.parse_args()
    names = [name for name in CONTENDERS if options.only in name]
    with working_folder() as work, TemporaryDirectory() as plane:
        if options.faults:
            print_recoveries(asyncio.run(recoveries(names, options, work)), options.faults)
        if options.evictions or options.silences or options.minutes:
            asyncio.run(print_losses(options, work))
        if options.pods:
            asyncio.run(print_requests(options.pods, Path(plane)))


if __name__ == "__main__":
    main()
