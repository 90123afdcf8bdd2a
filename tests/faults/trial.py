"""Runs many jobs with known outcomes under seeded faults: `python -m tests.faults.trial --help`.

The seed fixes the jobs and the order of the faults. Their timing is the machine's.
"""

import argparse
import asyncio
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from gpujob.api.validation.crd import crd
from gpujob.kube import CONFIG_MAPS, PODS, SERVICES, connect
from gpujob.local.control_plane import ControlPlane
from gpujob.local.programs import ensure_programs
from tests.faults.cast import Cast
from tests.faults.chaos import Chaos, Replica
from tests.faults.mutants import MUTATIONS
from tests.faults.plots import PLOTS
from tests.faults.supervised import insist
from tests.support.cluster import Cluster
from tests.support.proxy import Proxy
from tests.support.specs import job_document
from tests.support.stage import GPUJOBS

SECONDS_BETWEEN_FAULTS = 0.25
MOST_JOBS_AT_ONCE = 40
PATIENCE_SECONDS = 90  # With no fault and no progress.


@dataclass
class Report:
    breaches: list = field(default_factory=list)
    faults: Counter = field(default_factory=Counter)
    unsprung: int = 0  # Faults that waited for a request which never came.
    phases: Counter = field(default_factory=Counter)
    pods: int = 0
    killed_in_mid_restart: int = 0
    took_a_spare: int = 0
    shrank: int = 0


async def trial(folder, *, jobs, faults, seed, mutation=None):
    """With a mutation, it stops at the first breach."""
    with ExitStack() as stack:
        plane = stack.enter_context(ControlPlane(ensure_programs(), folder))
        plane.start_api_server()
        plane.store_crd(crd())
        plane.wait_for_api_server()
        cluster = Cluster(plane.kubeconfig)
        plane.start_controller_manager(["garbage-collector-controller"])
        namespace = cluster.create_namespace()
        replicas = []
        for number in range(2):
            proxy = stack.enter_context(Proxy(plane.kubeconfig, folder))
            replicas.append(
                Replica(proxy, namespace, folder / f"controller-{number}.log", mutation)
            )
            stack.callback(replicas[-1].kill)
        async with connect(kubeconfig=plane.kubeconfig) as client:
            cast = Cast(client, namespace, seed, folder)
            for replica in replicas:
                replica.proxy.node = cast.kubelet
            chaos = Chaos(plane, folder, client, namespace, replicas, random.Random(seed))
            playing = asyncio.create_task(cast.play())
            try:
                return await _play(cast, chaos, jobs, faults, seed, bool(mutation))
            finally:
                playing.cancel()
                with suppress(asyncio.CancelledError):
                    await playing


async def _play(cast, chaos, jobs, faults, seed, stop_at_first_breach):
    rng = random.Random(seed)
    for number, fault in enumerate(chaos.schedule(faults)):
        while len(cast.plots) < jobs * (number + 1) / faults:
            await _until(chaos, lambda: max(0, len(_unfinished(cast)) - MOST_JOBS_AT_ONCE))
            await _submit(cast, rng)
        await chaos.inject(fault)
        await asyncio.sleep(SECONDS_BETWEEN_FAULTS)
        if stop_at_first_breach and (breaches := cast.breaches + _wrong_endings(cast)):
            return Report(breaches, chaos.injected)
    await _until(chaos, lambda: len(_unfinished(cast)))
    unsprung = chaos.calm()
    stuck = [f"{name}: never ended: {cast.statuses.get(name)}" for name in _unfinished(cast)]
    breaches = [*cast.breaches, *stuck, *_wrong_endings(cast), *cast.wrong_starts()]
    breaches += await _left_behind(cast, chaos)
    phases = Counter(str(plot.phase or "Deleted") for plot in cast.plots.values())
    seen = cast.killed_in_mid_restart, len(cast.took_a_spare), len(cast.shrank)
    return Report(breaches, chaos.injected, unsprung, phases, cast.pod_count, *seen)


async def _submit(cast, rng):
    make = rng.choice(PLOTS)
    name = f"{make.__name__.replace('_', '-')}-{len(cast.plots)}"
    cast.add(name, make(rng))
    job = job_document(cast.plots[name].spec, name, namespace=cast.namespace)
    await insist(lambda: cast.client.create(GPUJOBS, job))


def _unfinished(cast):
    return [
        name
        for name, plot in cast.plots.items()
        if not (cast.is_over(name) if plot.phase else name in cast.gone)
    ]


async def _until(chaos, remaining):
    """Wait until nothing remains, or until that number has stopped falling."""
    last, since = None, time.monotonic()
    while (count := remaining()) and time.monotonic() < since + PATIENCE_SECONDS:
        if count != last:
            last, since = count, time.monotonic()
        for replica in chaos.replicas:
            replica.keep_alive()
        await asyncio.sleep(0.1)


def _wrong_endings(cast):
    wrong = []
    for name, plot in cast.plots.items():
        if plot.phase and cast.is_over(name):
            status = cast.statuses[name]
            attempt = None if plot.counts[0] is None else status.attempt
            found = (status.phase, (attempt, status.retry_count, status.disruption_count))
            if found != (plot.phase, plot.counts):
                wrong.append(f"{name}: ended {found}, not {(plot.phase, plot.counts)}")
    return wrong


async def _left_behind(cast, chaos):
    """Finished jobs hold nothing but ended pods, and deleted jobs not even those."""

    async def leftovers(allowed):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            names = [
                f"{resource.kind} {item['metadata']['name']} was left behind"
                for resource in (PODS, SERVICES, CONFIG_MAPS)
                for item in (await cast.client.list(resource, namespace=cast.namespace)).items
                if item.get("status", {}).get("phase") not in allowed
                and "gpucloud.dev/history" not in item["metadata"].get("labels", ())  # It stays.
            ]
            if not names or time.monotonic() > deadline:
                return names
            await chaos.leader()
            await asyncio.sleep(0.5)

    held = await leftovers(allowed=["Succeeded", "Failed"])
    for name in cast.plots:
        await insist(lambda name=name: cast.client.delete(GPUJOBS, name, namespace=cast.namespace))
    return held or await leftovers(allowed=[])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--mutation", choices=MUTATIONS)
    options, started = vars(parser.parse_args()), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        report = asyncio.run(trial(Path(folder), **options))
        logs = "".join(log.read_text() for log in Path(folder).glob("controller-*.log"))
    print(f"{time.monotonic() - started:.0f} s, {report.pods} pods, jobs: {dict(report.phases)}")
    print(f"{report.faults.total()} faults, {report.unsprung} unsprung: {dict(report.faults)}")
    print(f"{report.killed_in_mid_restart} containers were killed in mid-restart")
    print(f"{report.took_a_spare} jobs went on with a spare, and {report.shrank} with fewer pods")
    print(f"{logs.count('Traceback')} tracebacks in the controllers' logs")
    for traceback in logs.split("Traceback")[1:4]:
        print(f"Traceback{traceback[:3000]}")
    print(f"{len(report.breaches)} breaches", *report.breaches[:20], sep="\n")
    sys.exit(bool(report.breaches))


if __name__ == "__main__":
    main()
