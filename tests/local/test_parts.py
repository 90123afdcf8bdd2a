"""The rules that need no cluster."""

import json
import os
import tempfile
from pathlib import Path

import pytest

from gpujob.local import folders, real_gpu_count
from gpujob.local.gpus import deal, find_gpus
from gpujob.local.node.devices import gpu_shares
from gpujob.local.node.environment import gpu_variables, image_variables, train_on_cpus
from gpujob.local.node.unhonoured import decode_pod
from gpujob.local.sandbox import swapped_ids


def pod_with(**spec):
    metadata = {"name": "a", "uid": "1", "resourceVersion": "1"}
    spec = {"containers": [{"name": "main"}], **spec}
    return decode_pod(json.dumps({"metadata": metadata, "spec": spec}).encode())


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def install(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    return install


@pytest.mark.parametrize(
    ("visible", "found"),
    [
        (None, ["0", "1", "2"]),
        ("", []),
        ("-1", []),
        ("2, 0", ["2", "0"]),
        ("GPU-b", ["1"]),
        ("0,7,1", ["0"]),
    ],
)
def test_the_users_choice_of_gpus_is_kept(nvidia_smi, monkeypatch, visible, found):
    nvidia_smi("printf '0, GPU-aa\\n1, GPU-bb\\n2, GPU-cc\\n'")
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert find_gpus() == found


def test_no_driver_means_no_gpus(nvidia_smi):
    assert real_gpu_count() == 0
    nvidia_smi("echo 'NVIDIA-SMI has failed'; exit 9")
    assert real_gpu_count() == 0


def test_no_gpu_is_dealt_to_two_nodes():
    assert deal(["0", "1", "2"], 2, None) == [["0", "2"], ["1"]]
    assert deal(["0", "1", "2"], 2, 2) == [["0", "2"], ["1", None]]
    assert deal(["0", "1", "2"], 1, 1) == [["0"]]


def test_an_init_containers_gpus_are_used_again_but_a_sidecars_are_not():
    def container(name, count, **fields):
        return {"name": name, "resources": {"limits": {"nvidia.com/gpu": str(count)}}, **fields}

    init = [container("sidecar", 1, restartPolicy="Always"), container("init", 4)]
    pod = pod_with(initContainers=init, containers=[container("main", 2)])
    assert gpu_shares(pod.spec, "nvidia.com/gpu") == {
        "sidecar": range(1),
        "init": range(1, 5),
        "main": range(1, 3),
    }


def test_a_container_chooses_only_among_its_own_gpus():
    chosen = gpu_variables(["5", "6"], {"CUDA_VISIBLE_DEVICES": "1,2"})
    assert chosen["CUDA_VISIBLE_DEVICES"] == "6"


def test_a_container_without_gpus_sees_none_whatever_it_chooses():
    assert gpu_variables([], {"CUDA_VISIBLE_DEVICES": "0"})["CUDA_VISIBLE_DEVICES"] == ""


def test_a_rank_trains_on_cpus_only_if_its_gpus_are_merely_counted():
    declared = {"WORLD_SIZE": "2", "PET_NPROC_PER_NODE": "2"}
    command = ["accelerate", "launch", "train.py"]
    assert train_on_cpus(["0", "1"], declared, command) == (command, {})
    wired, variables = train_on_cpus([None, None], declared, command)
    assert wired == ["accelerate", "launch", "--cpu", "train.py"]
    assert (variables["ACCELERATE_USE_CPU"], variables["PL_TRAINER_DEVICES"]) == ("true", "2")


def test_peers_are_exempt_from_the_users_proxy(monkeypatch):
    monkeypatch.setenv("https_proxy", "http://proxy.test")
    monkeypatch.setenv("no_proxy", "localhost")
    variables = image_variables(pod_with(subdomain="train"), Path("/layer"), "10.244.0.0/16")
    assert variables["no_proxy"] == "localhost,10.244.0.0/16,.train,.svc,.cluster.local"


def test_fields_that_are_not_honoured_are_found_at_any_depth():
    pod = pod_with(
        containers=[{"name": name, "lifecycle": {"postStart": {"sleep": {}}}} for name in "ab"],
        volumes=[{"name": "data", "nfs": {"path": "/"}}],
        dnsPolicy="None",
        securityContext={},
        tolerations=[{"operator": "Exists"}],
    )
    assert set(pod.unhonoured) == {
        "spec.containers[].lifecycle.postStart",
        "spec.volumes[].nfs",
        "spec.dnsPolicy",
    }


def test_limits_that_nothing_enforces_are_not_honoured():
    resources = {"limits": {"memory": "1Gi", "nvidia.com/gpu": "1"}, "requests": {"cpu": "1"}}
    pod = pod_with(containers=[{"name": "main", "resources": resources}])
    assert pod.unhonoured == ("spec.containers[].resources.limits.memory",)


def test_an_id_map_swaps_our_own_id_with_the_inner_one_and_keeps_the_rest():
    assert swapped_ids("0 4242 1\n", own=0, inner=1000) == "1000 0 1\n"
    assert swapped_ids("0 0 2000\n", own=0, inner=0) == "0 0 1\n1 1 1999\n"
    everyone = swapped_ids("0 0 2000\n", own=0, inner=1000)
    assert everyone == "1000 0 1\n1 1 999\n0 1000 1\n1001 1001 999\n"


def test_a_new_cluster_removes_only_abandoned_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    abandoned = tmp_path / "gpujob-local-killed"
    (abandoned / "read-only" / "inside").mkdir(parents=True)
    (abandoned / "read-only").chmod(0o500)
    (abandoned / "daemon.pid").write_text(str(os.getpid()))
    (released := tmp_path / "gpujob-local-released").mkdir()
    (released / "supervisor.pid").write_text(str(os.getpid()))
    (tmp_path / "gpujob-local-moved").symlink_to("gone")
    with folders.temporary_folder() as first, folders.temporary_folder() as second:
        assert set(tmp_path.iterdir()) == {first, second, released}
    assert list(tmp_path.iterdir()) == [released]
