"""How a pod's status is read."""

import json

import pytest

from gpujob.api.pods.reader import read_pod

EARLY, LATE = "2030-01-01T00:00:01Z", "2030-01-01T00:00:02Z"


def read(status, **spec):
    metadata = {"namespace": "n", "name": "p", "uid": "u", "resourceVersion": "1"}
    spec = {"restartPolicy": "Never", "containers": [{"name": "a"}, {"name": "b"}], **spec}
    pod = {"metadata": metadata | {"creationTimestamp": EARLY}, "spec": spec, "status": status}
    return read_pod(json.dumps(pod).encode())


def exited(name, code, time=EARLY, **more):
    return {"name": name, "state": {"terminated": {"exitCode": code, "finishedAt": time, **more}}}


def test_the_container_that_failed_first_is_the_cause():
    exits = [exited("a", 143, LATE), exited("b", 137, reason="OOMKilled")]
    failure = read({"phase": "Failed", "containerStatuses": exits}).failure
    assert (failure.reason, failure.exit_codes, failure.container) == ("OOMKilled", (137, 143), "b")


@pytest.mark.parametrize(("deadline", "message"), [(1, "lost a peer"), (60, "too long")])
def test_our_own_deadline_does_not_hide_a_containers_last_words(deadline, message):
    status = {"phase": "Failed", "reason": "DeadlineExceeded", "message": "too long"}
    status["containerStatuses"] = [exited("a", 1, message="lost a peer")]
    assert read(status, activeDeadlineSeconds=deadline).failure.message == message


@pytest.mark.parametrize(("policy", "failed"), [("Never", True), ("OnFailure", False)])
def test_a_container_that_will_be_restarted_has_not_failed(policy, failed):
    pod = read({"phase": "Running", "containerStatuses": [exited("a", 1)]}, restartPolicy=policy)
    assert bool(pod.failure) == failed


def test_a_native_sidecars_exit_code_means_nothing():
    status = {"phase": "Running", "initContainerStatuses": [exited("proxy", 143)]}
    assert not read(status, initContainers=[{"name": "proxy", "restartPolicy": "Always"}]).failure


@pytest.mark.parametrize(
    ("reason", "message", "disruption"),
    [
        ("Evicted", "The node was low on resource: memory.", "Evicted"),
        (
            "Evicted",
            "Pod ephemeral local storage usage exceeds the total limit of containers",
            None,
        ),
        ("Evicted", 'Usage of EmptyDir volume "v" exceeds the limit "1Gi". ', None),
        ("OutOfnvidia.com/gpu", "", "Rejected"),
        ("UnexpectedAdmissionError", "Allocate failed", "Rejected"),
        ("Terminated", "Pod was terminated in response to imminent node shutdown.", "Evicted"),
        ("DeadlineExceeded", "", None),
    ],
)
def test_a_kubelets_verdict_is_a_disruption_unless_the_pod_passed_its_own_limit(
    reason, message, disruption
):
    pod = read({"phase": "Failed", "reason": reason, "message": message})
    assert (pod.disruption.reason if pod.disruption else None) == disruption
    assert pod.failure.reason == reason


def test_spoilt_labels_belong_to_no_attempt():
    assert (read({}).index, read({}).attempt) == (-1, -1)


def test_a_pod_whose_init_container_runs_has_begun_but_is_not_yet_busy():
    pod = read({"initContainerStatuses": [{"name": "init", "state": {"running": {}}}]})
    assert (pod.has_begun, pod.is_busy, read({}).has_begun) == (True, False, False)
