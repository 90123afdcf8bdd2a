"""Scenarios in which the API server's answers are late, lost or missing."""

import pytest

from gpujob.kube import PODS
from gpujob.runtime import Oversight
from tests.support.specs import on, short
from tests.support.stage import eventually


def creations(stage):
    return [r.json["metadata"]["name"] for r in stage.proxy.requests("create", "pods")]


async def test_a_job_cache_behind_the_pod_cache_does_not_rerun_a_success(stage):
    with stage.proxy.delay("gpujobs", 1.5):
        await stage.submit(short())
        await stage.pods(1)
        await stage.exit("job", 0)
        await stage.status(phase="Succeeded")
        await stage.delete(PODS, "job")
        await stage.quiet(2)
    assert creations(stage) == ["job"]


async def test_a_pod_cache_behind_the_job_cache_counts_a_failure_once(stage):
    await stage.run_job(short(2, policies=[on("PodFailed", "RestartPod")]), 2)
    with stage.proxy.delay("pods", 1.5):
        await stage.exit("job-worker-0", 1)
        await stage.status(retryCount=1)
        await stage.edit(maxRetry=9)  # Wakes the job while its pods are stale.
        await stage.status(observedGeneration=2, where=lambda s: s["tasks"][0]["pending"] == 1)
    await stage.status(retryCount=1, disruptionCount=0)
    assert len(creations(stage)) == 3


async def test_a_lost_status_write_still_aborts(stage):
    await stage.run_job(short(2, maxRetry=3, policies=[on("PodFailed", "AbortJob")]), 2)
    fault = stage.proxy.fail(
        "update", "gpujobs/status", times=2, where=lambda r: b"Abort" in r.body
    )
    await stage.exit("job-worker-0", 1)
    await stage.status(phase="Aborted", attempt=0)
    assert (fault.hits, len(creations(stage))) == (2, 2)


async def test_a_lost_reply_charges_once(stage):
    await stage.run_job(short(2, maxRetry=3), 2)
    fault = stage.proxy.lose_reply("update", "gpujobs/status", where=lambda r: b"Restart" in r.body)
    await stage.exit("job-worker-0", 1)
    await stage.pods(2, attempt=1)
    await stage.status(phase="Pending", retryCount=1, disruptionCount=0)
    assert fault.hits == 1


async def test_an_outage_is_explained_and_outlasted(stage):
    with stage.proxy.fail("create", "pods", status=503, times=1000):
        await stage.submit(short(50))
        await stage.message("Cannot create pod job-worker-0")
        assert set(creations(stage)) == {"job-worker-0"}
    await stage.pods(50)


async def test_a_failure_during_downtime_meets_its_policy(stage):
    await stage.run_job(short(2, policies=[on("PodFailed", "TerminateJob")]), 2)
    await stage.stop_controller()
    await stage.exit("job-worker-0", 1)
    await stage.start_controller()
    await stage.status(phase="Terminated")


async def test_a_request_made_during_downtime_takes_effect_once(stage):
    await stage.run_job(short(), 1)
    await stage.stop_controller()
    await stage.edit(request={"id": "1", "action": "RestartJob"})
    await stage.start_controller()
    await stage.status(lastRequestId="1")
    await stage.restart_controller()
    await stage.pods(1, attempt=1)
    await stage.quiet()
    await stage.status(attempt=1, retryCount=0, disruptionCount=0)


async def test_a_cut_watch_misses_nothing(stage):
    await stage.run_job(short(), 1)
    stage.proxy.cut()
    await stage.exit("job", 0)
    await stage.status(phase="Succeeded")

    async def watching():
        return stage.proxy.watching("pods")

    await eventually(watching)


@pytest.mark.parametrize("write", [("update", "gpujobs/status"), ("delete", "pods")])
async def test_a_conflict_that_no_change_follows_is_retried(stage, write):
    await stage.run_job(short(), 1)
    await stage.quiet(0.3)
    fault = stage.proxy.fail(*write, status=409, times=2)
    await stage.edit(suspend=True)
    await stage.status(phase="Aborted")
    assert fault.hits == 2


async def test_a_silent_watch_is_replaced_and_what_it_hid_is_handled(stage):
    with Oversight(silence=2):
        await stage.restart_controller()
    await stage.run_job(short(), 1)
    stage.proxy.silence()
    await stage.delete(stage.resource, "job")
    await stage.submit(short(), "second")
    await stage.status("second", phase="Pending")
    await stage.quiet(0.5)
    assert creations(stage) == ["job", "second"]
