"""One answer says whether a log is private, and the pods agree with it."""

import pytest

from gpujob.api.facts.privacy import is_log_private
from gpujob.api.validation.document import parse_job
from gpujob.manifests import JobManifests
from tests.support.specs import job_document, task

OFF = {"gpucloud.dev/log-excerpts": "false"}


def manifests(annotations, policy):
    worker = task("worker")
    if policy:
        worker["template"]["spec"]["containers"][0]["terminationMessagePolicy"] = policy
    return JobManifests(parse_job(job_document({"tasks": [worker]}, annotations=annotations)))


@pytest.mark.parametrize("annotations", [{}, OFF])
@pytest.mark.parametrize("policy", [None, "File", "FallbackToLogsOnError"])
def test_the_kubelet_copies_a_log_only_if_it_is_not_private(annotations, policy):
    made = manifests(annotations, policy)
    is_private = bool(annotations) or policy == "File"
    assert is_log_private(made.job, "worker") == is_private
    (container,) = made.draft("worker", 0).containers
    assert (container["terminationMessagePolicy"] == "File") == is_private


def test_a_policy_that_the_annotation_overrules_is_named():
    (warning,) = manifests(OFF, "FallbackToLogsOnError").warnings
    assert warning.path[-1] == "terminationMessagePolicy"
