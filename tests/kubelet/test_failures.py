"""The job's own failures, as a node reports them."""

import subprocess

import pytest

from tests.kubelet.jobs import jobs_on, on_both_nodes, shell, task
from tests.kubelet.real.node import RealNode
from tests.support.commands import environment

pytestmark = pytest.mark.node

SMALL = {"limits": {"memory": "32Mi"}}


def first_cause(jobs, last_act, **fields):
    """Run a pod whose child dies in `last_act`, and a peer that fails at once for losing it.

    The pod itself ends a second later, as it does under torchrun, so the victim is the first to go.
    """
    victim = "busybox nc -l -p 5000 -e cat; echo Connection closed by peer; exit 1"
    culprit = f"""
        until
            busybox nc job-victim-0.job 5000 -e /bin/sh -c 'sleep 3; {last_act}'
            code=$?
            sleep 1
            [ $code != 1 ]  # With 1, nc has found no peer yet.
        do :; done
        exit $code
    """
    tasks = [
        task("victim", shell("main", victim)),
        task("culprit", shell("main", culprit, **fields)),
    ]
    jobs.apply("job", {"plugins": {"svc": []}, "tasks": tasks})
    status = jobs.final_status("job")
    assert status["phase"] == "Failed"
    [cause] = status["failures"]
    return cause["pod"], cause["reason"], cause["exitCode"]


@on_both_nodes
def test_a_crash_is_the_first_cause_though_its_victim_ends_sooner(jobs):
    assert first_cause(jobs, "exit 9") == ("job-culprit-0", "Error", 9)


def test_an_out_of_memory_kill_is_the_first_cause(jobs):
    fill = "exec dd if=/dev/zero of=/dev/null bs=128M count=1"  # Bounded, even with no limit.
    assert first_cause(jobs, fill, resources=SMALL) == ("job-culprit-0", "OOMKilled", 137)


def test_the_process_node_warns_that_it_enforces_no_memory_limit(process, notices):
    with jobs_on(process) as jobs:
        jobs.apply("limited", {"tasks": [task("main", shell("main", "true", resources=SMALL))]})
        assert jobs.final_status("limited")["phase"] == "Succeeded"
    assert [notice for notice in notices if "limits.memory" in notice]


@on_both_nodes
def test_the_last_lines_reach_the_status_and_every_log_outlives_its_pods_work(jobs, node):
    crash = """
        until echo bye | busybox nc crash-first-0.crash 5000; do sleep 1; done 2>/dev/null
        seq 1 500; echo 'ValueError: the loss is nan'; exit 7
    """
    train = """
        trap 'echo stopped; exit 0' TERM; echo attempt $GPUJOB_ATTEMPT
        busybox nc -l -p 5000 >/dev/null & while :; do sleep 1; done
    """
    tasks = [task("first", shell("main", train)), task("worker", shell("main", crash))]
    jobs.apply("crash", {"plugins": {"svc": []}, "maxRetry": 1, "tasks": tasks})

    status = jobs.final_status("crash")
    assert status["phase"] == "Failed"
    _, cause = status["failures"]
    assert (cause["reason"], cause["exitCode"]) == ("Error", 7)
    assert cause["exception"] == "ValueError: the loss is nan"
    # A kubelet keeps 80 lines.
    assert cause["message"].splitlines() == [*map(str, range(422, 501)), cause["exception"]]

    def logs(*flags):
        command = ["gpujob", "logs", "crash", "-n", jobs.namespace, "--no-prefix", *flags]
        result = subprocess.run(
            node.inside(*command) if isinstance(node, RealNode) else command,
            env=environment(node.kubeconfig),
            capture_output=True,
            text=True,
        )
        assert result.stderr == ""
        return result.stdout.splitlines()

    jobs.pods.wait("crash-first-0", lambda pod: pod["status"].get("reason") == "DeadlineExceeded")
    assert logs("--task=first") == ["attempt 1", "stopped"]
    assert logs("--task=first", "--previous")[0] == "attempt 0"
    assert logs("--task=worker", "--previous") == [*map(str, range(1, 501)), cause["exception"]]


@on_both_nodes
def test_a_pod_that_failed_beside_a_live_container_is_stopped_and_keeps_its_logs(jobs):
    main = shell("main", "until [ -e /shared/up ]; do sleep 1; done; echo broken; exit 3")
    script = "trap 'echo stopped; exit 0' TERM; touch /shared/up; while :; do sleep 1; done"
    helper = shell("helper", script)
    for container in (main, helper):
        container["volumeMounts"] = [{"name": "shared", "mountPath": "/shared"}]
    volumes = [{"name": "shared", "emptyDir": {}}]
    jobs.apply("half", {"tasks": [task("worker", main, helper, volumes=volumes)]})

    def has_stopped(pod):
        states = [container["state"] for container in pod["status"].get("containerStatuses", ())]
        return pod["status"]["phase"] == "Failed" and all("terminated" in s for s in states)

    pod = jobs.pods.wait("half-worker-0", has_stopped)
    assert (pod["spec"]["activeDeadlineSeconds"], pod["status"]["reason"]) == (
        1,
        "DeadlineExceeded",
    )
    status = jobs.final_status("half")
    assert status["phase"] == "Failed"
    assert [(f["reason"], f["exitCode"]) for f in status["failures"]] == [("Error", 3)]
    assert jobs.logs("half-worker-0", container="main") == "broken\n"
    assert jobs.logs("half-worker-0", container="helper") == "stopped\n"
