"""`gpujob controller` as a process: failover, outages, probes and refusals to start."""

import json
import signal
import socket

import pytest

from tests.install.helpers import eventually, kubeconfig_of
from tests.support.proxy import Proxy
from tests.support.specs import job_document, short

pytestmark = pytest.mark.slow

WRITES = ("create", "update", "patch", "delete")
SHORT_LEASE = ("--leader-elect", "--lease-duration=3")


@pytest.fixture
def proxy(cluster, tmp_path):
    with Proxy(cluster.kubeconfig, tmp_path) as proxy:
        yield proxy


def writes_beyond_the_lease(proxy):
    return [r for r in proxy.requests() if r.verb in WRITES and r.resource != "leases"]


def test_a_paused_leader_is_replaced_and_writes_nothing_when_it_wakes(cluster, jobs, proxy, start):
    old = start(proxy.kubeconfig, "-n", jobs.namespace, *SHORT_LEASE)
    old.said("Serving")
    new = start(cluster.kubeconfig, "-n", jobs.namespace, *SHORT_LEASE)
    new.said("Standing by")
    assert (new.get("/readyz")[0], new.metric("gpujob_leader")) == (200, 0)

    old.process.send_signal(signal.SIGSTOP)
    jobs.submit(job_document(short(2)))  # It waits in the old leader's socket.
    jobs.pods(2)
    old.process.send_signal(signal.SIGCONT)
    old.said("Standing by")
    assert writes_beyond_the_lease(proxy) == []
    assert (old.metric("gpujob_leader"), new.metric("gpujob_leader")) == (0, 1)


def test_a_rolling_update_hands_over_at_once_and_touches_nothing(cluster, jobs, proxy, start):
    flags = ["-n", jobs.namespace, "--leader-elect", "--lease-duration=600"]
    old = start(cluster.kubeconfig, *flags)
    jobs.submit(job_document(short(2, gpus=4, plugins={"svc": []}, maxRetry=1)))
    for pod in jobs.pods(2):
        jobs.report(pod)
    new = start(proxy.kubeconfig, *flags)
    jobs.reach("Running")
    eventually(lambda: jobs.status()["tasks"][0]["running"] == 2)
    new.said("Standing by")
    assert {request.resource for request in proxy.requests()} == {"leases"}
    pods = jobs.pods(2)
    assert old.stop() == 0

    eventually(lambda: new.metric("gpujob_reconciles_total"))
    assert (writes_beyond_the_lease(proxy), jobs.pods(2)) == ([], pods)
    assert new.metric("gpujob_job_gpus", phase="Running") == 8
    assert new.metric("gpujob_job_wait_seconds_count") == 0  # The old leader counted that.

    jobs.report(pods[0], exit_code=0)
    eventually(lambda: jobs.status()["tasks"][0]["succeeded"])
    jobs.report(pods[1], exit_code=137, reason="OOMKilled")
    for pod in jobs.pods(2, attempt=1):
        jobs.report(pod, exit_code=0)
    eventually(lambda: new.metric("gpujob_jobs", phase="Succeeded"))
    assert new.metric("gpujob_job_restarts_total", source="job", cause="OOMKilled") == 1
    # These pods have no logs to show their steps.
    eventually(lambda: new.metric("gpujob_gpu_seconds_total", part="unknown") > 700)


def test_the_probes_fail_while_a_watch_is_stalled(jobs, proxy, start):
    controller = start(proxy.kubeconfig, "-n", jobs.namespace, "--watch-silence=2")
    eventually(lambda: controller.get("/readyz")[0] == 200)
    stalled = (503, "the watch of pods has stalled\n")
    with proxy.hold("pods"):
        eventually(lambda: controller.get("/healthz") == controller.get("/readyz") == stalled)
        assert controller.metric("gpujob_watch_stalled", resource="pods") == 1
    eventually(lambda: controller.get("/healthz") == controller.get("/readyz") == (200, "ok\n"))
    assert not proxy.requests(resource="leases")


def test_it_outlasts_an_api_server_that_is_down_at_first_and_restarts(plane, jobs, start):
    try:
        plane.stop_api_server()
        controller = start(plane.kubeconfig, "-n", jobs.namespace, "--keep-trying", *SHORT_LEASE)
        controller.said("retrying: cannot reach")
        assert (controller.get("/healthz")[0], controller.get("/readyz")[0]) == (200, 503)
        plane.restart_api_server()
        controller.said("Serving")
        plane.stop_api_server()
        controller.said("Lost the lease")
        assert (controller.get("/healthz")[0], controller.get("/readyz")[0]) == (200, 503)
    finally:
        plane.restart_api_server()
    jobs.submit(job_document(short()))
    assert jobs.pods(1)


def test_by_hand_it_says_once_why_it_cannot_start(cluster, jobs, start, tmp_path):
    nobody = kubeconfig_of(cluster, jobs.namespace, "default", tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        config = json.loads(nobody.read_text())
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{closed.getsockname()[1]}"
        (tmp_path / "down").write_text(json.dumps(config))
        attempts = {
            "connection refused": start(tmp_path / "down"),
            "CRD installed?": start(cluster.kubeconfig, "-n", jobs.namespace, "--kinds=volcano"),
            'cannot list resource "gpujobs"': start(nobody),
            'cannot list resource "leases"': start(nobody, "--leader-elect"),
            "cannot listen": start(nobody, f"--listen=127.0.0.1:{taken.getsockname()[1]}"),
        }
        for mention, controller in attempts.items():
            assert controller.process.wait(60) == 1
            lines = controller.log.splitlines()
            [error] = [line for line in lines if not line[0].isdigit()]  # Not a log line.
            assert error.startswith("Error: ")
            assert mention in error
