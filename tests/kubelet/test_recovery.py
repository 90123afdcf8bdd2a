"""Restarting in place on the real kubelet, with PyTorch and under the `restricted` level."""

import json
import re
from datetime import UTC, datetime
from functools import partial

import pytest

from tests.kubelet.jobs import task
from tests.kubelet.real import images
from tests.kubelet.test_remote import RESTRICTED
from tests.support.commands import eventually

pytestmark = pytest.mark.node

CRASHES = 3
# The demo's training. It gets a little further in each attempt, and then crashes or hangs.
TROUBLED = f"""
import os, time, train
attempt, rank = int(os.environ["GPUJOB_ATTEMPT"]), int(os.environ["RANK"])
plain_batch = train.batch

def batch(text, step, rank):
    if step and step % 50 == 2 and attempt:
        print("stepped in attempt", attempt)
    if step == 55 + 15 * attempt and rank == attempt % 2 and attempt < {CRASHES + 2}:
        print("in trouble in attempt", attempt)
        time.sleep(2 if attempt < {CRASHES} else 600)
        print("dying in attempt", attempt)
        os.kill(os.getpid(), 9)
    return plain_batch(text, step, rank)

train.batch = batch
train.main()
"""


def provide(node, jobs, shared):
    node.load("example/python:1", images.python())
    jobs.restrict()
    train = f"--from-file={images.REPOSITORY / 'examples/pytorch/train.py'}"
    jobs.kubectl("create", "configmap", "scripts", train, f"--from-literal=troubled.py={TROUBLED}")
    shared.chmod(0o777)
    jobs.claim("shared", shared)
    jobs.claim("packages", images.PACKAGES)


def training(*words):
    container = {
        "name": "main",
        "image": "example/python:1",
        "command": ["python", *words],
        "workingDir": "/scripts",
        # The image has neither this user's name, nor a folder that it may write.
        "env": [{"name": "USER", "value": "user"}, {"name": "PYTHONPATH", "value": "/packages"}],
        "securityContext": RESTRICTED,
        "volumeMounts": [
            {"name": "scripts", "mountPath": "/scripts"},
            {"name": "tmp", "mountPath": "/tmp"},
            {"name": "packages", "mountPath": "/packages", "readOnly": True},
        ],
    }
    volumes = [
        {"name": "scripts", "configMap": {"name": "scripts"}},
        {"name": "tmp", "emptyDir": {}},
        {"name": "packages", "persistentVolumeClaim": {"claimName": "packages"}},
    ]
    pod = {"volumes": volumes, "automountServiceAccountToken": False}
    return {"tasks": [task("worker", container, replicas=2, **pod)], "plugins": {"pytorch": []}}


def first_time(log, text):
    stamps = re.findall(rf"^(\S+) .*{re.escape(text)}", log, re.MULTILINE)
    return min(map(datetime.fromisoformat, stamps))


def print_times(log):
    """`pytest -s` shows them. The controller and the kubelet act between the first two."""
    first = partial(first_time, log)
    for n in range(CRASHES):
        moments = {
            "reported": f'"attempt":{n},"exitCode"',
            "started": f'"attempt":{n + 1},"started"',
            "stepped": f"stepped in attempt {n + 1}",
        }
        killed = first(f"dying in attempt {n}")
        times = (f"{k} {(first(v) - killed).total_seconds():.2f} s" for k, v in moments.items())
        print("After a rank was killed:", ", ".join(times))


def test_crashes_a_hang_and_a_spares_takeover_end_in_undisturbed_weights(node, jobs, tmp_path):
    provide(node, jobs, tmp_path)
    in_place = {
        "recovery": {"mode": "InPlace", "spares": 1},
        "maxRetry": CRASHES + 1,
        "volumes": [{"mountPath": "/shared", "volumeClaimName": "shared"}],
    }
    jobs.apply("job", training("troubled.py", "--checkpoint=/shared/model.pt") | in_place)

    def patch(change, *flags):
        jobs.kubectl("patch", "gpujob/job", "--type=merge", f"-p={json.dumps(change)}", *flags)

    def logs(first="job-worker-0"):
        return "".join(jobs.logs(pod, timestamps="true") for pod in (first, "job-worker-1"))

    def trouble_in(attempt):
        jobs.status_when(
            "job", lambda s: (s.get("phase"), s.get("attempt")) == ("Running", attempt)
        )
        eventually(lambda: attempt < CRASHES or f"in trouble in attempt {attempt}" in logs())

    for attempt in range(CRASHES + 1):
        trouble_in(attempt)
        patch({"status": {"backoff": None}}, "--subresource=status")  # As if hours had passed.
    patch({"spec": {"stallTimeout": "10s"}})
    jobs.status_when("job", lambda status: status.get("attempt") == CRASHES + 1)
    patch({"spec": {"stallTimeout": None}})
    trouble_in(CRASHES + 1)
    print_times(logs())
    jobs.status_when("job", lambda status: status.get("spares", {}).get("warm"))
    evicted = datetime.now(UTC)
    jobs.evict("job-worker-0")

    status = jobs.final_status("job")
    counts = status["attempt"], status["retryCount"], status["disruptionCount"]
    assert (status["phase"], counts) == ("Succeeded", (CRASHES + 2, CRASHES + 1, 1))
    causes = [(failure.get("pod"), failure["reason"]) for failure in status["failures"]]
    assert causes[:CRASHES] == [(f"job-worker-{n % 2}", "Error") for n in range(CRASHES)]
    assert [reason for _, reason in causes[CRASHES:]] == ["Stalled", "Evicted"]
    uids = [{pod["metadata"]["uid"] for pod in jobs.pods.of(f"job-worker-{i}")} for i in "01"]
    assert list(map(len, uids)) == [1, 1]
    assert status["assignment"]["moved"] == [{"task": "worker", "index": 0, "pod": "job-spare-0"}]
    log = logs("job-spare-0")
    took = first_time(log, f"stepped in attempt {CRASHES + 2}") - evicted
    print(f"After rank 0 was evicted, its spare stepped in {took.total_seconds():.2f} s")

    jobs.apply("calm", training("train.py"))
    assert jobs.final_status("calm")["phase"] == "Succeeded"
    [weights] = re.findall(r"final weights \w+", jobs.logs("calm-worker-0"))
    assert log.count(weights) == 2
