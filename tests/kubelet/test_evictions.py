"""Evictions through the API, which the node carries out with a signal."""

import pytest

from tests.kubelet.jobs import on_both_nodes, shell, task

pytestmark = [pytest.mark.node, on_both_nodes]


def evict_in_first_attempt(jobs, on_sigterm, replicas):
    """Evict the last pod of a job that has no retry. In a later attempt, each pod succeeds."""
    script = f"""
        [ "$GPUJOB_ATTEMPT" = 0 ] || exit 0
        trap '{on_sigterm}' TERM
        touch /scratch/trapped
        while :; do sleep 1; done
    """
    container = shell(
        "main",
        script,
        readinessProbe={"exec": {"command": ["cat", "/scratch/trapped"]}, "periodSeconds": 1},
        volumeMounts=[{"name": "scratch", "mountPath": "/scratch"}],
    )
    volumes = [{"name": "scratch", "emptyDir": {}}]
    worker = task("worker", container, replicas=replicas, volumes=volumes)
    jobs.apply("job", {"maxRetry": 0, "tasks": [worker]})
    pods = [f"job-worker-{index}" for index in range(replicas)]
    for pod in pods:
        jobs.wait_until_ready(pod)
    jobs.evict(pods[-1])


def counts(status):
    return status["attempt"], status["retryCount"], status["disruptionCount"]


def attempts(jobs, pod):
    return {v["metadata"]["labels"]["gpucloud.dev/attempt"] for v in jobs.pods.of(pod)}


def first_end(jobs, pod):
    status = jobs.pods.wait(pod, lambda v: v["status"]["phase"] in ("Succeeded", "Failed"))[
        "status"
    ]
    return status["phase"], status["containerStatuses"][0]["state"]["terminated"]["exitCode"]


def test_an_eviction_restarts_the_gang_and_spends_no_retry(jobs):
    evict_in_first_attempt(jobs, on_sigterm="exit 143", replicas=2)
    status = jobs.final_status("job")
    assert (status["phase"], counts(status)) == ("Succeeded", (1, 0, 1))
    assert [(f["pod"], f["reason"]) for f in status["failures"]] == [("job-worker-1", "Evicted")]
    assert first_end(jobs, "job-worker-1") == ("Failed", 143)
    assert attempts(jobs, "job-worker-0") == {"0", "1"}


def test_a_pod_that_exits_0_while_evicted_has_not_succeeded(jobs):
    evict_in_first_attempt(jobs, on_sigterm="exit 0", replicas=1)
    assert first_end(jobs, "job-worker-0") == ("Succeeded", 0)  # So says the node.

    evicted = jobs.pods.of("job-worker-0")[0]["metadata"]["uid"]
    jobs.pods.wait("job-worker-0", lambda pod: pod["metadata"]["uid"] != evicted)
    status = jobs.status_when("job", lambda status: status.get("disruptionCount"))
    assert (counts(status), status["tasks"][0]["succeeded"]) == ((0, 0, 1), 0)
    assert "Succeeded" not in jobs.phases("job")
