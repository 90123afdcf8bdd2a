"""A field that the cluster's CRD lacks is refused by name, and never dropped in silence."""

import pytest

import gpujob
from gpujob.sdk.jobs import submitting

JOB = gpujob.job(["true"], name="a", image="i", suspend=True)


@pytest.fixture
def client(user):
    with gpujob.Client(kubeconfig=user.kubeconfig) as client:
        yield client


def test_a_new_job_with_a_later_releases_field_is_not_stored(client, monkeypatch):
    document = submitting.as_document(JOB)
    document["spec"]["stop"] = {"later": 1}
    monkeypatch.setattr(submitting, "as_document", lambda *_: document)
    with pytest.raises(gpujob.JobError, match=r"not know spec\.stop\.later, .*`gpujob install`"):
        client.submit(JOB)
    assert client.list() == []


def test_an_edit_with_a_misspelt_field_changes_nothing(client):
    job = client.submit(JOB)
    with pytest.raises(gpujob.JobError, match=r"does not know spec\.max_retry, and"):
        client.update(job, lambda spec: spec.update(max_retry=1, replicas=2))
    assert client.get(job).spec == job.spec


def test_what_kubectl_prints_of_a_template_is_no_unknown_field(client):
    container = {"name": "c", "image": "i", "resources": {}, "env": None}
    template = {"metadata": {"creationTimestamp": None}, "spec": {"containers": [container]}}
    metadata = {"name": "a", "creationTimestamp": None}
    for version, kind, spec in (
        ("gpucloud.dev/v1", "GpuJob", {"tasks": [{"name": "t", "template": template}]}),
        ("batch/v1", "Job", {"template": template}),
    ):
        job = {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}
        assert client.submit(job | {"status": {}}, dry_run=True).name == "a"
