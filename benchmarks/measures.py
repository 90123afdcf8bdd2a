"""What is measured. Each measure yields (row, sample) pairs for one contender."""

import asyncio
import statistics
import time
from functools import partial

from benchmarks.arena import cpu_seconds, each, resident_megabytes
from benchmarks.contenders import (
    BareClient,
    Gpujob,
    JobController,
    SameRequestsClient,
    TunedJobController,
    UncheckedClient,
)

WRITES = {"POST", "PUT", "PATCH", "APPLY", "DELETE"}
SIZES = {1: "a job of 1", 2: "a gang of 2"}  # Only a gang needs to know which schedulers there are.
FIRST_POD_ROWS = {pods: f"First pod, {size}, median (ms)" for pods, size in SIZES.items()}


async def launch(contender, jobs, pods, until=None, **options):
    """The namespace, and the seconds until `until` pods exist: by default, all."""
    arena = contender.arena
    namespace = await arena.new_namespace()
    if jobs == 1:
        submit = partial(contender.submit, namespace, "job", pods, **options)
    else:
        submit = partial(contender.submit_many, namespace, jobs, pods)
    return namespace, await arena.time_until_pods(namespace, until or jobs * pods, submit)


async def warm_up(contender):
    """Start-up, connections and the API server's first-use costs are in no measure."""
    await launch(contender, 2, 64)
    if contender.process:
        await contender.arena.settle()


async def _profiled_launch(contender, title, jobs, pods):
    def spent():
        own = cpu_seconds(contender.process) if contender.process else 0
        return contender.arena.cpu_seconds(), own

    before = spent()
    _, seconds = await launch(contender, jobs, pods)
    server, own = (
        (end - start) / (jobs * pods) for start, end in zip(before, spent(), strict=True)
    )
    yield f"Launch {title} (s)", seconds
    yield f"API server and etcd CPU per pod, {title} (ms)", 1000 * server
    if contender.process:
        yield f"Controller CPU per pod, {title} (ms)", 1000 * own


def one_large_job(contender, options):
    return _profiled_launch(contender, "1 job of 2,048 pods", 1, 2048)


def many_small_jobs(contender, options):
    return _profiled_launch(contender, "512 jobs of 4 pods", 512, 4)


async def first_pod(contender, options):
    arena, submits = contender.arena, []

    async def submit(namespace, pods):
        start = time.perf_counter()
        await contender.submit(namespace, "job", pods)
        submits.append(time.perf_counter() - start)

    for pods, size in SIZES.items():
        totals = []
        for _ in range(100):
            namespace = await arena.new_namespace()
            totals.append(
                await arena.time_until_pods(namespace, 1, partial(submit, namespace, pods))
            )
        percentiles = statistics.quantiles(totals, n=100, method="inclusive")
        yield FIRST_POD_ROWS[pods], 1000 * statistics.median(totals)
        yield f"First pod, {size}, 99th percentile (ms)", 1000 * percentiles[-1]
    yield "The submitting call alone, median (ms)", 1000 * statistics.median(submits[:100])


async def _replacement(contender, pods, replaced, action):
    arena = contender.arena
    namespace, _ = await launch(contender, 1, pods, on_failure=action)
    names = await arena.pod_names(namespace)
    await each(names, lambda name: arena.set_phase(namespace, name, "Running"))
    await arena.settle()
    return await arena.time_until_pods(
        namespace, replaced, lambda: contender.fail_one(namespace, names)
    )


async def gang_restart(contender, options):
    yield "Restart a gang of 1,024 (s)", await _replacement(contender, 1024, 1024, "RestartJob")


async def pod_restart(contender, options):
    yield "Replace one failed pod (ms)", 1000 * await _replacement(contender, 8, 1, "RestartPod")


async def writes(contender, options):
    """The pods start over two seconds, and later finish over two seconds."""
    arena = contender.arena
    before = arena.requests()
    namespace, _ = await launch(contender, 1, 64)
    for phase in ("Running", "Succeeded"):
        for name in await arena.pod_names(namespace):
            await asyncio.gather(arena.set_phase(namespace, name, phase), asyncio.sleep(2 / 64))
        await arena.settle()
    made = arena.requests() - before
    ours = 1 + made["PATCH", "pods/status"]  # The job itself, and the scripted statuses.
    total = sum(number for (verb, _), number in made.items() if verb in WRITES)
    yield "Writes for a job of 64 pods", total - ours


async def _small_job_ms(contender):
    return 1000 * (await launch(contender, 1, 1))[1]


async def behind_a_launch(contender, options):
    large = asyncio.create_task(launch(contender, 1, 10_000))
    while not (await asyncio.wait([large], timeout=1))[0]:
        sample = await _small_job_ms(contender)
        if not large.done():
            yield "First pod during a 10,000-pod launch (ms)", sample
    yield "That launch (s)", large.result()[1]


async def cpu_per_event(contender, options):
    """10,000 pods start, one job after another, as fast as their statuses can be written."""
    arena = contender.arena
    for size in (100, 1000, 10_000):
        namespace, _ = await launch(contender, 10_000 // size, size)
        names = await arena.pod_names(namespace)
        await arena.settle()
        for part in range(4):
            before, quarter = cpu_seconds(contender.process), names[part * 2500 :][:2500]
            await each(quarter, partial(arena.set_phase, namespace, phase="Running"))
            await asyncio.sleep(1.5)
            spent = cpu_seconds(contender.process) - before
            yield f"CPU per pod event, jobs of {size:,} (µs)", spent / len(quarter) * 1e6


def memory_row(jobs):
    return f"Memory with {jobs:,} jobs and {jobs * 10:,} pods (MB)"


async def memory_at_scale(contender, options):
    jobs = options.idle_jobs
    for start in range(0, jobs, 1000):
        await launch(contender, min(1000, jobs - start), 10)
    await contender.arena.settle(3)
    yield memory_row(jobs), resident_megabytes(contender.process)


async def at_scale(contender, options):
    arena = contender.arena
    async for sample in memory_at_scale(contender, options):
        yield sample
    for _ in range(3):
        requests, cpu, start = arena.requests(), cpu_seconds(contender.process), time.monotonic()
        await asyncio.sleep(10)
        spent = (cpu_seconds(contender.process) - cpu) / (time.monotonic() - start)
        made = arena.requests() - requests
        yield "Idle: CPU (% of a core)", 100 * spent
        yield (
            "Idle: requests other than watches",
            sum(n for (v, _), n in made.items() if v != "WATCH"),
        )

    cpu = cpu_seconds(contender.process)
    await launch(BareClient(arena), 1, 2000)
    yield "CPU per pod of someone else's (µs)", (cpu_seconds(contender.process) - cpu) / 2000 * 1e6

    for _ in range(3):
        contender.stop()
        contender.start()
        first = await _small_job_ms(contender)
        yield "First pod, submitted as the controller restarts (s)", first / 1000
        yield "First pod of the job after that (ms)", await _small_job_ms(contender)


QUICK_CONTROLLERS = (Gpujob, TunedJobController)
CONTROLLERS = (Gpujob, JobController, TunedJobController)
EVERYONE = (*CONTROLLERS, BareClient, SameRequestsClient)
LAUNCHERS = (*EVERYONE, UncheckedClient)
# Who takes part in each, and for how many rounds.
MEASURES = {
    one_large_job: (EVERYONE, 7),
    many_small_jobs: (LAUNCHERS, 5),
    first_pod: ((*QUICK_CONTROLLERS, BareClient, SameRequestsClient), 3),
    gang_restart: ((Gpujob, BareClient), 5),
    pod_restart: (CONTROLLERS, 3),
    writes: (CONTROLLERS, 2),
    behind_a_launch: (QUICK_CONTROLLERS, 1),
    cpu_per_event: ((Gpujob,), 1),
    at_scale: (QUICK_CONTROLLERS, 1),
}
