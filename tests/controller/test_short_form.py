"""The short form's fields reach the pods, and the API server's objections come back to them."""

import pytest

import gpujob
from gpujob.kube import Resource
from tests.support.specs import short

ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")


async def test_the_flags_reach_the_pod(stage):
    await stage.create(ACCOUNTS, {"metadata": {"name": "me"}})
    job = gpujob.job(
        ["true"],
        name="job",
        gpus=1,
        cpu=0.5,
        memory="1Gi",
        resources={"limits": {"memory": "2Gi"}},
        workdir="/app",
        node_selector={"pool": "a"},
        toleration=["team=ml:NoSchedule", "spot"],
        service_account="me",
        image_pull_secret="registry",
        run_as_user=1000,
        deadline="1h30m",
        env_from=[{"secretRef": {"name": "keys"}}],
        pod_labels={"team": "ml"},
        pod_annotations={"note": "a b"},
    )
    assert job.spec.active_deadline_seconds == 5400
    await stage.submit(job.spec)
    pod = (await stage.pods(1))["job"]
    spec, [container] = pod["spec"], pod["spec"]["containers"]
    assert (pod["metadata"]["labels"]["team"], pod["metadata"]["annotations"]["note"]) == (
        "ml",
        "a b",
    )
    assert (spec["nodeSelector"], spec["serviceAccountName"]) == ({"pool": "a"}, "me")
    assert spec["imagePullSecrets"] == [{"name": "registry"}]
    assert spec["securityContext"] == {"runAsNonRoot": True, "runAsUser": 1000}
    assert spec["tolerations"][:2] == [
        {"key": "team", "operator": "Equal", "value": "ml", "effect": "NoSchedule"},
        {"key": "spot", "operator": "Exists"},
    ]
    assert (container["workingDir"], container["envFrom"]) == ("/app", list(job.spec.env_from))
    assert container["resources"] == {
        "requests": {"cpu": "500m", "memory": "1Gi", "nvidia.com/gpu": "1"},
        "limits": {"memory": "2Gi", "nvidia.com/gpu": "1"},
    }


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        (
            {"tolerations": [{"key": "a", "operator": "Exists", "value": "b"}]},
            "spec.tolerations[0]",
        ),
        ({"envFrom": [{"secretRef": {"name": "A B"}}]}, "spec.envFrom[0].secretRef.name"),
        (
            {"securityContext": {"runAsUser": -1, "runAsNonRoot": True}},
            "spec.securityContext.runAs",
        ),
        ({"podAnnotations": {"controller.kubernetes.io/pod-deletion-cost": "a"}}, "spec.podAnnot"),
    ],
)
async def test_a_refused_pod_is_blamed_on_the_short_forms_field(stage, fields, field):
    await stage.submit(short(**fields))
    message = (await stage.status(phase="Failed"))["message"]
    assert field in message
    assert "containers" not in message


@pytest.mark.parametrize(
    ("arguments", "field"),
    [
        ({"toleration": ":NoSchedule"}, "spec.tolerations"),
        ({"toleration": "a:Never"}, "spec.tolerations[0].effect"),
        ({"deadline": "soon"}, "spec.activeDeadlineSeconds"),
        ({"memory": "16GB"}, "spec.resources.requests.memory"),
        ({"node_selector": {"pool": "a b"}}, "spec.nodeSelector.pool"),
        ({"workdir": "/a", "working_dir": "/b"}, "spec.workingDir"),
        (
            {"run_as_user": 0, "security_context": {"runAsNonRoot": True}},
            "spec.securityContext.runAsUser",
        ),
    ],
)
def test_a_bad_flag_is_refused_before_any_cluster_sees_it(arguments, field):
    with pytest.raises(gpujob.InvalidJob) as caught:
        gpujob.job(["true"], **arguments)
    assert [mistake.field for mistake in caught.value.mistakes] == [field]
