import os
from pathlib import Path

import pytest

from gpujob.kube import CONFIG_MAPS, SECRETS
from gpujob.kube.resources import VOLUME_CLAIMS
from gpujob.local import claims_folder
from tests.local.support import eventually, python, sh, wait_for_file, waiting


def mount(name, path, **fields):
    return {"name": name, "mountPath": str(path), **fields}


@pytest.mark.sandbox("mounts")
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


async def test_a_config_map_is_waited_for_and_its_updates_arrive(pods, tmp_path):
    script = f"cd {tmp_path}/v; cat n; until [ -e new ] && grep 2 n; do sleep 0.05; done; ls"
    container = sh(script, volumeMounts=[mount("v", tmp_path / "v")])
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


async def test_a_projected_volume_joins_its_sources_and_skips_an_absent_optional_one(
    pods, tmp_path
):
    await pods.add(SECRETS, "login", stringData={"token": "hush\n"})
    labels = {"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}
    sources = [
        {"secret": {"name": "login"}},
        {"configMap": {"name": "absent", "optional": True}},
        {"downwardAPI": {"items": [labels]}},
    ]
    container = sh(f"cd {tmp_path}/v; cat token labels", volumeMounts=[mount("v", tmp_path / "v")])
    volumes = [{"name": "v", "projected": {"sources": sources}}]
    lines = await pods.output("a", container, volumes=volumes, labels={"team": "vision"})
    assert lines == ["hush", 'team="vision"']


@pytest.mark.sandbox("mounts")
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


@pytest.mark.sandbox("mounts")
async def test_a_mount_above_the_working_folder_does_not_hide_it(pods, local_cluster):
    top = Path(*local_cluster.workdir.parts[:2])
    container = python("open('above', 'w').write('kept')", volumeMounts=[mount("v", top)])
    await pods.output("a", container, volumes=[{"name": "v", "emptyDir": {"medium": "Memory"}}])
    assert (local_cluster.workdir / "above").read_text() == "kept"


async def test_a_mount_inside_the_working_folder_loses_no_results(pods, local_cluster):
    container = sh("echo kept > beside", volumeMounts=[mount("v", local_cluster.workdir / "cache")])
    await pods.output("a", container, volumes=[{"name": "v", "emptyDir": {}}])
    assert (local_cluster.workdir / "beside").read_text() == "kept\n"


@pytest.mark.sandbox("mounts")
async def test_what_is_written_beside_a_missing_mount_point_is_on_the_host(pods, tmp_path):
    (tmp_path / "settings").write_text("old")
    (tmp_path / "disk").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "disk")
    await pods.add(CONFIG_MAPS, "files", data={"netrc": "mounted\n"})
    mounts = [
        mount("v", tmp_path / "x" / "datasets"),
        mount("v", tmp_path / "y" / "deep" / "datasets"),
        mount("v", tmp_path / "link"),
        mount("files", tmp_path / ".netrc", subPath="netrc"),
    ]
    script = (
        f"set -e; cd {tmp_path}; mkdir x/ckpt; echo kept > x/ckpt/model; echo kept > beside;"
        "printf new > draft; mv draft settings; touch link/f; ls x/datasets; cat .netrc"
    )
    volumes = [{"name": "v", "emptyDir": {}}, {"name": "files", "configMap": {"name": "files"}}]
    lines = await pods.output("a", sh(script, volumeMounts=mounts), volumes=volumes)
    assert lines == ["f", "mounted"]
    left = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")}
    assert left == {"settings", "disk", "link", "beside", "x", "x/ckpt", "x/ckpt/model"}
    assert (tmp_path / "settings").read_text() == "new"


@pytest.mark.sandbox("mounts")
async def test_a_mount_point_stays_while_any_pod_uses_it(pods, tmp_path):
    mounts, volumes = [mount("v", tmp_path / "data")], [{"name": "v", "emptyDir": {}}]
    for name in "a", "b":
        script = f"cd {tmp_path}; touch data/{name}; echo up; {wait_for_file(name)}; ls data"
        await pods.create(name, sh(script, volumeMounts=mounts), volumes=volumes)
        await pods.printed(name, "up")
    for name in "a", "b":
        (tmp_path / name).touch()
        await pods.ended(name)
        assert await pods.logs(name) == f"up\n{name}\n"
    assert not (tmp_path / "data").exists()


@pytest.mark.sandbox("mounts")
async def test_a_write_that_would_go_with_the_pod_fails(pods):
    unique = f"gpujob-test-{os.urandom(4).hex()}"
    mounts = [
        mount("v", f"/{unique}/datasets"),
        mount("v", f"/usr/share/{unique}/datasets"),
        mount("nfs", f"/{unique}/nfs"),
    ]
    volumes = [{"name": "v", "emptyDir": {}}, {"name": "nfs", "nfs": {"server": "a", "path": "/"}}]
    lost = ["/", "/etc", "/usr/share", f"/{unique}", f"/usr/share/{unique}", f"/{unique}/nfs"]
    scratch = [f"/{unique}/datasets", "/run", "/dev/shm", "$TMPDIR"]
    script = "".join(f"mkdir {each}/{unique}-out 2>&1 && echo made;" for each in lost + scratch)
    lines = await pods.output("a", sh(script, volumeMounts=mounts), volumes=volumes)
    outcomes = [line.rpartition(": ")[2] for line in lines]
    assert outcomes == ["Read-only file system"] * len(lost) + ["made"] * len(scratch)


@pytest.mark.sandbox("read-only mounts")
async def test_a_host_path_honours_its_type_read_only_and_sub_path(pods, tmp_path):
    volumes = [{"name": "v", "hostPath": {"path": f"{tmp_path}/new", "type": "DirectoryOrCreate"}}]
    mounts = [mount("v", "/data", readOnly=True), mount("v", "/data/out", subPath="results")]
    script = "echo kept > /data/out/f; touch /data/g 2>/dev/null || echo read-only"
    assert await pods.output("a", sh(script, volumeMounts=mounts), volumes=volumes) == ["read-only"]
    assert (tmp_path / "new" / "results" / "f").read_text() == "kept\n"

    absent = [{"name": "v", "hostPath": {"path": f"{tmp_path}/absent", "type": "Directory"}}]
    await pods.create("b", sh("true"), volumes=absent)
    await pods.until("b", lambda pod: "does not exist" in waiting(pod).get("message", ""))


async def test_a_claim_of_any_class_binds_and_has_its_files_until_it_is_deleted(pods, tmp_path):
    spec = {
        "accessModes": ["ReadWriteMany"],
        "storageClassName": "fast-nfs",
        "resources": {"requests": {"storage": "10Ti"}},
    }
    await pods.add(VOLUME_CLAIMS, "checkpoints", spec=spec)
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "checkpoints"}}]
    script = f"cd {tmp_path}/v; echo ran >> f; cat f"
    container = sh(script, volumeMounts=[mount("v", tmp_path / "v")])
    assert await pods.output("a", container, volumes=volumes) == ["ran"]
    await pods.delete("a")
    assert await pods.output("b", container, volumes=volumes) == ["ran", "ran"]
    folder = claims_folder() / pods.namespace / "checkpoints"
    assert (folder / "f").read_text() == "ran\nran\n"
    await pods.delete("checkpoints", VOLUME_CLAIMS)
    await pods.delete("b")

    async def is_deleted():
        return not folder.exists()

    await eventually(is_deleted)


async def test_a_mount_in_a_crowded_folder_hides_none_of_its_files(pods, tmp_path):
    for number in range(4000):
        (tmp_path / str(number)).touch()
    container = sh(f"ls {tmp_path} | wc -l", volumeMounts=[mount("v", tmp_path / "new")])
    assert await pods.output("a", container, volumes=[{"name": "v", "emptyDir": {}}]) == ["4001"]
