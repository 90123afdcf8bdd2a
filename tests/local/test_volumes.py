import os
from pathlib import Path

from gpujob.kube import CONFIG_MAPS, SECRETS
from gpujob.local.node.claims import CLAIMS
from tests.local.support import python, sh, waiting


def mount(name, path, **fields):
    return {"name": name, "mountPath": str(path), **fields}


async def test_files_are_mounted_anywhere_without_touching_the_host(pods):
    unique = f"gpujob-test-{os.urandom(4).hex()}"
    targets = [f"/etc/{unique}", f"/root/.{unique}", f"/usr/share/{unique}/deep/file"]
    await pods.add(CONFIG_MAPS, "hosts", data={"list": "a,b\n"}, binaryData={"raw": "aGkK"})
    await pods.add(SECRETS, "keys", stringData={"id": "private\n", "config": "c\n", "unused": ""})
    items = [{"key": "id", "path": ".ssh/id"}, {"key": "config", "path": ".ssh/c", "mode": 0o644}]
    script = (
        f"cd {targets[0]}; cat list raw; touch list 2>/dev/null || echo read-only;"
        f"cd {targets[1]}; stat -c '%n %a %U' . *; cat id {targets[2]}"
    )
    mounts = [
        mount("hosts", targets[0]),
        mount("keys", targets[1], subPath=".ssh"),
        mount("hosts", targets[2], subPath="list"),
    ]
    volumes = [
        {"name": "hosts", "configMap": {"name": "hosts"}},
        {"name": "keys", "secret": {"secretName": "keys", "items": items, "defaultMode": 0o600}},
    ]
    lines = await pods.output("a", sh(script, volumeMounts=mounts), volumes=volumes)
    modes = [". 755 root", "c 644 root", "id 600 root"]
    assert lines == ["a,b", "hi", "read-only", *modes, "private", "a,b"]
    assert not any(map(os.path.lexists, [*targets, f"/usr/share/{unique}"]))


async def test_a_config_map_is_waited_for_and_its_updates_arrive(pods):
    script = (
        "cat /etc/v/n; until [ -e /etc/v/new ] && grep 2 /etc/v/n; do sleep 0.05; done; ls /etc/v"
    )
    container = sh(script, volumeMounts=[mount("v", "/etc/v")])
    await pods.create("a", container, volumes=[{"name": "v", "configMap": {"name": "late"}}])
    pod = await pods.until("a", lambda pod: "message" in waiting(pod))
    assert waiting(pod) == {
        "reason": "ContainerCreating",
        "message": 'volume "v": configmap "late" not found',
    }
    await pods.add(CONFIG_MAPS, "late", data={"n": "1\n", "old": ""})
    await pods.printed("a", "1")
    await pods.patch("late", {"data": {"n": "2\n", "old": None, "new": ""}}, CONFIG_MAPS)
    await pods.ended("a")
    assert (await pods.logs("a")).split() == ["1", "2", "n", "new"]


async def test_a_projected_volume(pods):
    await pods.add(SECRETS, "login", stringData={"token": "hush\n"})
    labels = {"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}
    sources = [
        {"secret": {"name": "login"}},
        {"configMap": {"name": "absent", "optional": True}},
        {"downwardAPI": {"items": [labels]}},
    ]
    container = sh("cat /v/token /v/labels", volumeMounts=[mount("v", "/v")])
    volumes = [{"name": "v", "projected": {"sources": sources}}]
    lines = await pods.output("a", container, volumes=volumes, labels={"team": "vision"})
    assert lines == ["hush", 'team="vision"']


async def test_an_empty_dir_and_shared_memory_are_the_pods_own(pods):
    write = sh(
        "ls /v /dev/shm | wc -w; echo disk > /v/f; echo memory > /dev/shm/f",
        "write",
        env=[{"name": "PART", "value": "part"}],
        volumeMounts=[mount("v", "/v", subPathExpr="$(PART)")],
    )
    read = sh("cat /whole/part/f /dev/shm/f", volumeMounts=[mount("v", "/whole")])
    for name in "a", "b":
        volumes = [{"name": "v", "emptyDir": {}}]
        lines = await pods.output(name, read, initContainers=[write], volumes=volumes)
        assert lines == ["disk", "memory"]
        assert await pods.logs(name, container="write") == "2\n"  # Only the two headings.


async def test_a_mount_above_the_working_folder_does_not_hide_it(pods, local_cluster):
    top = Path(*local_cluster.workdir.parts[:2])
    container = python("open('above', 'w').write('kept')", volumeMounts=[mount("v", top)])
    await pods.output("a", container, volumes=[{"name": "v", "emptyDir": {"medium": "Memory"}}])
    assert (local_cluster.workdir / "above").read_text() == "kept"


async def test_a_mount_inside_the_working_folder_loses_no_results(pods, local_cluster):
    container = sh("echo kept > beside", volumeMounts=[mount("v", local_cluster.workdir / "cache")])
    await pods.output("a", container, volumes=[{"name": "v", "emptyDir": {}}])
    assert (local_cluster.workdir / "beside").read_text() == "kept\n"


async def test_host_paths(pods, tmp_path):
    volumes = [{"name": "v", "hostPath": {"path": f"{tmp_path}/new", "type": "DirectoryOrCreate"}}]
    mounts = [mount("v", "/data", readOnly=True), mount("v", "/data/out", subPath="results")]
    script = "echo kept > /data/out/f; touch /data/g 2>/dev/null || echo read-only"
    assert await pods.output("a", sh(script, volumeMounts=mounts), volumes=volumes) == ["read-only"]
    assert (tmp_path / "new" / "results" / "f").read_text() == "kept\n"

    absent = [{"name": "v", "hostPath": {"path": f"{tmp_path}/absent", "type": "Directory"}}]
    await pods.create("b", sh("true"), volumes=absent)
    await pods.until("b", lambda pod: "does not exist" in waiting(pod).get("message", ""))


async def test_a_claim_of_any_class_binds_and_outlasts_its_pods(pods):
    spec = {
        "accessModes": ["ReadWriteMany"],
        "storageClassName": "fast-nfs",
        "resources": {"requests": {"storage": "10Ti"}},
    }
    await pods.add(CLAIMS, "checkpoints", spec=spec)
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "checkpoints"}}]
    container = sh("echo ran >> /v/f; cat /v/f", volumeMounts=[mount("v", "/v")])
    assert await pods.output("a", container, volumes=volumes) == ["ran"]
    await pods.delete("a")
    assert await pods.output("b", container, volumes=volumes) == ["ran", "ran"]


async def test_a_mount_in_a_crowded_folder(pods, tmp_path):
    for number in range(4000):
        (tmp_path / str(number)).touch()
    container = sh(f"ls {tmp_path} | wc -l", volumeMounts=[mount("v", tmp_path / "new")])
    assert await pods.output("a", container, volumes=[{"name": "v", "emptyDir": {}}]) == ["4001"]
