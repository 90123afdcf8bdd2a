"""What a newcomer does first."""

import json

import pytest

from tests.kubelet.jobs import BUSYBOX
from tests.support.specs import job_document

pytestmark = pytest.mark.node

DONE = '"${TMPDIR:-/tmp}/done"'
UNTIL_DONE = f"until [ -e {DONE} ]; do sleep 0.1; done"


def short_form(script, gpus):
    return {"image": BUSYBOX, "command": ["sh", "-c", script], "gpus": gpus}


def test_first_jobs_are_run_edited_and_deleted_with_kubectl(jobs):
    def apply(name, spec, check=True):
        return jobs.kubectl("apply", "-f-", stdin=json.dumps(job_document(spec, name)), check=check)

    apply("smoke-test", short_form(f"echo hello from the job; {UNTIL_DONE}", gpus=0))
    apply("train", short_form(f"echo training; {UNTIL_DONE}", gpus=1))
    for name in ("smoke-test", "train"):
        jobs.status_when(name, lambda status: status.get("phase") == "Running")
        # The pod may end before the command has.
        jobs.kubectl("exec", name, "--", "sh", "-c", f"touch {DONE}", check=False)
        jobs.final_status(name)
        assert jobs.phases(name) == ["Pending", "Running", "Succeeded"]
    assert [row.split()[:3] for row in jobs.kubectl("get", "gj").stdout.splitlines()] == [
        ["NAME", "GPUS", "PHASE"],
        ["smoke-test", "0", "Succeeded"],
        ["train", "1", "Succeeded"],
    ]
    assert jobs.logs("smoke-test") == "hello from the job\n"

    apply("train", short_form("echo training", gpus=2))
    status = jobs.status_when(
        "train", lambda s: "Insufficient nvidia.com/gpu" in s.get("message", "")
    )
    assert (status["phase"], status["observedGeneration"], status["gpus"]) == ("Pending", 2, 2)
    replacement = json.loads(jobs.kubectl("get", "pod", "train", "-o", "json").stdout)
    assert replacement["metadata"]["uid"] != jobs.pods.of("train")[0]["metadata"]["uid"]

    refusal = apply("train", short_form("true", gpus=-1), check=False)
    assert refusal.returncode != 0
    assert "spec.gpus" in refusal.stderr

    jobs.kubectl("delete", "gj", "smoke-test", "train")
    jobs.kubectl("wait", "--for=delete", "pod/smoke-test", "pod/train", "--timeout=120s")
    assert jobs.kubectl("get", "pods", "-o", "name").stdout == ""
