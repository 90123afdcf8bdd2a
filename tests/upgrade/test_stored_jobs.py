"""Jobs that earlier versions stored must open whole, and carry on."""

import json

import msgspec
import pytest

from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Phase
from gpujob.kube import PODS
from tests.support.stage import eventually, open_stage, timestamp
from tests.upgrade.capture import STORED
from tests.upgrade.restoring import PROGRESS, as_tuples, restore

FILES = sorted(STORED.glob("*/*.jsonl"))
# The phase that each reaches with no more trouble, and how many attempts that adds.
ENDS = {"Aborting": ("Succeeded", 1), "Aborted": ("Succeeded", 1), "Terminating": ("Terminated", 0)}
every_file = pytest.mark.parametrize("path", FILES, ids=lambda p: f"{p.parent.name}/{p.stem}")


def load(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("folder", sorted({path.parent for path in FILES}), ids=lambda f: f.name)
def test_every_phase_is_stored(folder):
    released = set(Phase) - {Phase.HELD}
    assert {load(path)[0]["status"]["phase"] for path in folder.glob("*.jsonl")} == released


@every_file
def test_no_field_of_a_status_is_lost(path):
    job = load(path)[0]
    assert msgspec.to_builtins(msgspec.convert(job, GpuJob).status) == as_tuples(job["status"])


@every_file
@pytest.mark.slow
async def test_a_stored_job_carries_on_and_no_pod_is_touched(
    path, control_plane, namespace, tmp_path
):
    async with open_stage(control_plane, namespace, tmp_path) as stage:
        await restore(stage, load(path))
        before = await stage.status()
        await stage.start_controller()
        await stage.quiet(0.3)
        now = await stage.status(observedGeneration=1)
        assert [now.get(field) for field in PROGRESS] == [before.get(field) for field in PROGRESS]
        assert {r.verb for r in stage.proxy.requests(resource="pods")} <= {"list", "watch"}

        async def finish():
            for name, pod in (await stage.all(PODS)).items():
                uid = pod["metadata"]["uid"]
                if "deletionTimestamp" in pod["metadata"]:
                    await stage.delete(PODS, name, grace_seconds=0, uid=uid)
                elif pod["status"]["phase"] in ("Pending", "Running"):
                    await stage.exit(name, 0)
            status = await stage.status()
            finish.__doc__ = f"it has finished, as {status}"
            return "completionTime" in status and status

        delays = [timer for timer in before.get("timers", ()) if timer["cause"] == "PodFailed"]
        if delays:
            run_out = {"timers": [timer | {"deadline": timestamp()} for timer in delays]}
            await stage.patch(stage.resource, "job", {"status": run_out}, subresource="status")
        await stage.edit(suspend=False)
        after = await eventually(finish)
    unchanged = before["phase"] if "completionTime" in before else "Succeeded"
    phase, attempts = ENDS.get(before["phase"], (unchanged, 0))
    assert (after["phase"], after["attempt"]) == (phase, before["attempt"] + attempts)
    assert after["retryCount"] == before["retryCount"] + len(delays)
