"""Stores a job in every phase, as this version leaves it: `python -m tests.upgrade.capture NAME`.

Run it in a checkout of each release, with the commit as NAME. Never change an earlier folder.
"""

import asyncio
import json
import sys
import tempfile
from pathlib import Path

from gpujob.kube import CONFIG_MAPS, PODS, SERVICES
from tests.support.control_plane import start_control_plane
from tests.support.specs import on, short, task
from tests.support.stage import install_crd, open_stage

STORED = Path(__file__).parent / "stored"
SHORT = short(2, gpus=2, command=["train"], maxRetry=2, plugins={"pytorch": []})
TASKS = {
    "policies": [on(42, "RestartPod", timeout="876000h"), on("PodFailed", "RestartTask")],
    "tasks": [task("worker", 3, gpus=1)],
}


async def running(stage, spec=SHORT):
    """Bound to a node, so that deleted pods stay terminating."""
    for name in await stage.run_job(spec, spec.get("replicas", 3)):
        await stage.bind(name, "node")


async def pending(stage):
    await stage.submit(SHORT)
    await stage.status(phase="Pending")


async def running_after_a_retry(stage):
    await stage.run_job(SHORT, 2)
    await stage.exit("job-worker-1", 1, "ValueError: NaN")
    await stage.run_pods(*await stage.pods(2, attempt=1))
    await stage.exit("job-worker-0", 0)


async def running_with_a_timer(stage):
    await running(stage, TASKS)
    await stage.exit("job-worker-2", 42)


async def restarting(stage):
    await running(stage)
    await stage.exit("job-worker-0", 1)


async def restarting_a_task(stage):
    await running(stage, TASKS)
    await stage.exit("job-worker-0", 1)


def stopping(edit, *, stopped):
    async def drive(stage):
        await (stage.run_job(SHORT, 2) if stopped else running(stage))
        await stage.edit(**edit)

    return drive


def ended(code):
    async def drive(stage):
        await stage.run_job(short(gpus=1), 1)
        await stage.exit("job", code)

    return drive


TERMINATE = {"request": {"id": "1", "action": "TerminateJob"}}
CASES = {
    "pending": pending,
    "running": running_after_a_retry,
    "running-with-a-timer": running_with_a_timer,
    "restarting": restarting,
    "restarting-a-task": restarting_a_task,
    "aborting": stopping({"suspend": True}, stopped=False),
    "aborted": stopping({"suspend": True}, stopped=True),
    "terminating": stopping(TERMINATE, stopped=False),
    "terminated": stopping(TERMINATE, stopped=True),
    "completing": stopping({"request": {"id": "1", "action": "CompleteJob"}}, stopped=False),
    "succeeded": ended(0),
    "failed": ended(1),
}


async def capture(cluster, scratch, target):
    for name, drive in CASES.items():
        async with open_stage(cluster, cluster.create_namespace(), scratch) as stage:
            await stage.start_controller()
            await drive(stage)
            await stage.quiet()
            kinds = (stage.resource, SERVICES, CONFIG_MAPS, PODS)
            objects = [
                {"apiVersion": kind.api_version, "kind": kind.kind, **item}
                for kind in kinds
                for item in (await stage.all(kind)).values()
            ]
        for item in objects:
            del item["metadata"]["managedFields"]
        (target / f"{name}.jsonl").write_text("".join(json.dumps(item) + "\n" for item in objects))


if __name__ == "__main__":
    folder = STORED / sys.argv[1]
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as path, start_control_plane(Path(path)) as plane:
        install_crd(plane)
        asyncio.run(capture(plane, Path(path), folder))
