"""What the controller makes, and what it leaves alone."""

from datetime import timedelta

import pytest

from gpujob.kube import CONFIG_MAPS, EVENTS, PODS, SECRETS, SERVICES, Resource
from gpujob.lifecycle import Timings
from tests.support.specs import short, task
from tests.support.stage import eventually

CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
CLAIM = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}


async def test_a_pod_carries_the_contract(stage):
    job = await stage.submit(short(2, gpus=8, command=["train"], priorityClassName=None))
    pod = (await stage.pods(2))["job-worker-1"]
    identity = {"job": "job", "task": "worker", "index": "1", "attempt": "0"}
    assert {f"gpucloud.dev/{k}": v for k, v in identity.items()} == pod["metadata"]["labels"]
    (container,) = pod["spec"]["containers"]
    assert {v["name"]: v["value"] for v in container["env"]} == {
        "GPUJOB_NAME": "job",
        "GPUJOB_TASK": "worker",
        "GPUJOB_INDEX": "1",
        "GPUJOB_ATTEMPT": "0",
        "PYTHONUNBUFFERED": "1",
    }
    assert (container["name"], container["resources"]["limits"]) == ("job", {"nvidia.com/gpu": "8"})
    assert pod["spec"]["restartPolicy"] == "Never"
    (owner,) = pod["metadata"]["ownerReferences"]
    assert (owner["uid"], owner["controller"]) == (job["metadata"]["uid"], True)
    assert [entry["manager"] for entry in pod["metadata"]["managedFields"]] == ["gpujob-controller"]
    assert "finalizers" not in pod["metadata"]


async def test_no_status_is_written_twice_and_an_idle_job_costs_nothing(stage):
    pods = await stage.run_job(short(8, plugins={"pytorch": []}), 8)
    await stage.quiet()
    statuses = [r.json["status"] for r in stage.proxy.requests("update", "gpujobs/status")]

    stage.proxy.clear()
    await stage.restart_controller()
    await stage.quiet()
    others = [r for r in stage.proxy.requests() if r.resource and r.verb not in ("list", "watch")]
    # That is the record of faulty nodes, which is read once for all jobs.
    assert [(request.verb, request.resource) for request in others] == [("get", "configmaps")]

    for name in pods:
        await stage.exit(name, 0)
    await stage.status(phase="Succeeded", released=True)
    statuses += [r.json["status"] for r in stage.proxy.requests("update", "gpujobs/status")]
    assert all(status not in statuses[:position] for position, status in enumerate(statuses))
    assert list(dict.fromkeys(s["phase"] for s in statuses)) == ["Pending", "Running", "Succeeded"]
    assert [event["reason"] for event in (await stage.all(EVENTS)).values()] == ["Succeeded"]


async def test_host_lists_follow_scaling_and_keys_stay(stage):
    await stage.run_job(short(2, plugins={"svc": [], "ssh": []}), 2)
    key = (await stage.get(SECRETS, "job-ssh"))["data"]["id_rsa"]
    await stage.edit(replicas=3)
    await stage.pods(3, attempt=0)
    hosts = (await stage.get(CONFIG_MAPS, "job-svc"))["data"]["worker.host"]
    assert hosts.split() == [f"job-worker-{index}.job" for index in range(3)]
    assert (await stage.get(SECRETS, "job-ssh"))["data"]["id_rsa"] == key


async def test_claims_survive_restarts_and_the_end_but_plugin_objects_go(stage):
    spec = short(
        maxRetry=1, plugins={"svc": []}, volumes=[{"mountPath": "/d", "volumeClaim": CLAIM}]
    )
    await stage.run_job(spec, 1)
    claims = await stage.all(CLAIMS)
    await stage.exit("job", 1)
    (pod,) = (await stage.pods(1, attempt=1)).values()
    mounted = [
        v["persistentVolumeClaim"] for v in pod["spec"]["volumes"] if "persistentVolumeClaim" in v
    ]
    assert [claim["claimName"] for claim in mounted] == list(claims)
    await stage.exit("job", 0)
    await stage.status(phase="Succeeded", released=True)
    assert (await stage.all(SERVICES), list(await stage.all(CLAIMS))) == ({}, list(claims))
    assert (await stage.get(stage.resource, "job"))["metadata"]["generation"] == 1

    await stage.edit(image="example/image:2")
    await stage.pods(1, attempt=2)
    assert list(await stage.all(SERVICES)) == ["job"]


async def test_a_missing_claim_is_waited_for(stage):
    await stage.submit(short(volumes=[{"mountPath": "/d", "volumeClaimName": "data"}]))
    await stage.message("PersistentVolumeClaim data")
    await stage.create(CLAIMS, {"metadata": {"name": "data"}, "spec": CLAIM})
    await stage.pods(1)


async def test_a_strangers_object_is_reported_and_never_touched(stage):
    theirs = await stage.create(CONFIG_MAPS, {"metadata": {"name": "job-svc"}, "data": {"a": "b"}})
    await stage.submit(short(2, plugins={"svc": []}))
    await stage.message("ConfigMap job-svc: one with that name exists")
    await stage.edit(request={"id": "1", "action": "TerminateJob"})
    await stage.status(phase="Terminated", released=True)
    assert (await stage.get(CONFIG_MAPS, "job-svc"), await stage.all(PODS)) == (theirs, {})


async def test_a_strangers_pod_holds_the_gang_back_until_it_goes(stage):
    labels = {"gpucloud.dev/job": "job", "gpucloud.dev/task": "worker", "gpucloud.dev/index": "1"}
    body = {"metadata": {"name": "job-worker-1", "labels": labels}, **task("a")["template"]}
    theirs = await stage.create(PODS, body)
    await stage.submit(short(3))
    await stage.message("pod job-worker-1: one with that name exists")
    assert (await stage.pods(1))["job-worker-1"]["metadata"]["uid"] == theirs["metadata"]["uid"]
    await stage.delete(PODS, "job-worker-1")
    await stage.pods(3, attempt=0)


async def test_a_pod_that_lost_its_label_does_not_block_its_job_for_ever(stage):
    await stage.run_job(short(2), 2)
    await stage.patch(PODS, "job-worker-0", {"metadata": {"labels": {"gpucloud.dev/job": None}}})
    await stage.pods(2, attempt=1)


def with_container(name, **fields):
    return task(name, pod={"containers": [{"name": "main", "image": "i", **fields}]})


@pytest.mark.parametrize(
    ("spec", "path"),
    [
        (short(plugins={"pytroch": []}), "spec.plugins.pytroch"),
        (short(env=[{"name": "A", "value": "1", "valueFrom": {}}]), "spec.env[0].valueFrom"),
        (
            {"tasks": [task("a", dependsOn={"name": ["b"]}), task("b", dependsOn={"name": ["a"]})]},
            ".dependsOn",
        ),
        (
            {"tasks": [task("a"), with_container("b", ports=[{"containerPort": 99999}])]},
            "spec.tasks[1].template.spec.containers[0].ports[0].containerPort",
        ),
    ],
)
async def test_a_mistake_fails_the_job_before_any_pod_exists_and_harms_no_other(stage, spec, path):
    await stage.submit(spec)
    await stage.submit(short(), "good")
    assert path in (await stage.status(phase="Failed", reason="InvalidSpec"))["message"]
    assert list(await stage.pods(1)) == ["good"]
    await stage.status("good", phase="Pending")  # By now the proxy has seen the pod's reply.
    made = [r for r in stage.proxy.requests("create", "pods") if r.status == 201]
    assert len([request for request in made if "dryRun" not in request.query]) == 1


async def test_the_ttl_deletes_the_job(stage):
    await stage.run_job(short(ttlSecondsAfterFinished=0), 1)
    await stage.exit("job", 0)

    async def going():
        job = (await stage.all(stage.resource)).get("job")
        return job is None or "deletionTimestamp" in job["metadata"]

    await eventually(going)
    (deletion,) = stage.proxy.requests("delete", "gpujobs")
    assert deletion.json["propagationPolicy"] == "Foreground"


async def test_kubectl_waits_on_a_condition_and_lists_the_gpus_and_the_phase(stage, control_plane):
    await stage.run_job(short(gpus=2), 1)
    await stage.edit(suspend=True)
    await stage.status(phase="Aborted")
    arguments = ["-n", stage.namespace, "gj/job"]
    control_plane.kubectl("wait", "--for=condition=Suspended", "--timeout=0", *arguments)
    header, row = control_plane.kubectl("get", *arguments).stdout.splitlines()
    assert (header.split()[:3], row.split()[:3]) == (
        ["NAME", "GPUS", "PHASE"],
        ["job", "2", "Aborted"],
    )


async def test_a_volume_whose_secret_is_missing_fails_the_job_in_the_end(stage, monkeypatch):
    monkeypatch.setattr("gpujob.controller.start_probe.LOOK_EVERY", timedelta(seconds=0.1))
    await stage.restart_controller(timings=Timings(cannot_start=timedelta(seconds=0.1)))
    volumes = [{"name": "keys", "secret": {"secretName": "keys"}}]
    await stage.submit({"tasks": [task("a", pod={"nodeName": "node", "volumes": volumes})]})
    status = await stage.status(phase="Failed", reason="CannotStart")
    assert status["message"].endswith("Secret keys does not exist")
