"""What a plain pod is told, and which jobs cannot be plain processes."""

import contextlib
import json
import socket
import subprocess
import sys

import msgspec
import pytest

from gpujob import GpuJob
from gpujob.local import folders
from gpujob.local.node.objects import Pod
from gpujob.local.node.plain.addresses import Loopback
from gpujob.local.node.plain.mounts import MountLinks
from gpujob.local.node.plain.refusals import why_not_job
from gpujob.local.node.plain.rewriting import Rewriter
from gpujob.local.node.runtime import StartError
from gpujob.local.node.sources import Unavailable

TF_CONFIG = '{"cluster":{"worker":["train-worker-0.train:2222","train-worker-1.train:2222"]}}'


@pytest.fixture
def rewriter(tmp_path):
    """Makes the rewriter of a pod of the job `train`. Jobs of that name differ by `owner`."""
    loopback = Loopback()

    def make(index=0, owner="first", **variables):
        name = f"train-worker-{index}"
        owners = [{"apiVersion": "v1", "kind": "GpuJob", "name": "job", "uid": owner}]
        metadata = {"name": name, "uid": name, "resourceVersion": "", "ownerReferences": owners}
        env = [{"name": key, "value": value} for key, value in variables.items()]
        spec = {"subdomain": "train", "containers": [{"name": "main", "env": env}]}
        pod = msgspec.convert({"metadata": metadata | {"namespace": "team"}, "spec": spec}, Pod)
        made = Rewriter(pod, loopback, lambda: {"/gpujob": tmp_path, "/gpujob/state": "/memory"})
        return stack.enter_context(contextlib.closing(made))

    with contextlib.ExitStack() as stack:
        yield make


def test_the_ranks_of_a_job_agree_on_a_port_that_its_namesake_does_not_get(rewriter):
    first, second = (rewriter(index, MASTER_PORT="1234") for index in (0, 1))
    port = first.variable("MASTER_PORT", "1234")
    assert second.variable("PET_MASTER_PORT", "1234") == port != "1234"
    assert rewriter(owner="other", MASTER_PORT="1234").variable("MASTER_PORT", "1234") != port

    words = ["--master_port", "1234", "--seed", "1234", "tcp://train-worker-0.train:1234"]
    expected = ["--master_port", port, "--seed", "1234", f"tcp://{first.own_address}:{port}"]
    assert second.command(words) == expected
    order = {"env": [["MASTER_PORT", "1234"], ["MASTER_ADDR", "train-worker-0.train"]]}
    assert json.loads(second.order(json.dumps(order))) == {
        "env": [["MASTER_PORT", port], ["MASTER_ADDR", first.own_address]]
    }


def test_each_tensorflow_server_has_its_own_port(rewriter):
    pods = [rewriter(index, TF_CONFIG=TF_CONFIG) for index in (0, 1)]
    (config,) = {pod.variable("TF_CONFIG", TF_CONFIG) for pod in pods}
    servers = [f"{pod.own_address}:{pod.own_port(2222)}" for pod in pods]
    assert json.loads(config)["cluster"]["worker"] == servers
    assert len({2222, *(pod.own_port(2222) for pod in pods)}) == 3


def test_only_whole_names_and_paths_are_rewritten(rewriter, tmp_path):
    pod = rewriter()
    for text in "-m train.train", "self.train()", "/gpujob-x", "~/gpujob/a", "$HOME/gpujob":
        assert pod.text(text) == text
    assert pod.text("train-worker-0.train.team.svc.cluster.local:80") == f"{pod.own_address}:80"
    assert pod.text("cd /gpujob/code; ls /gpujob/state") == f"cd {tmp_path}/code; ls /memory"


def test_a_path_is_one_volumes_at_a_time_and_a_dead_clusters_link_is_taken_over(tmp_path):
    path, (a, b, here, there) = tmp_path / "data", (tmp_path / name for name in "abcd")
    for folder in a, b, here, there:
        folder.mkdir()
    links = MountLinks(here)
    with contextlib.ExitStack() as first, contextlib.ExitStack() as second:
        first.enter_context(links.using(path, a, "a secret", "job"))
        second.enter_context(links.using(path, b, "a secret", "job"))
        with pytest.raises(Unavailable, match="until that job ends"):
            first.enter_context(links.using(path, b, "a claim", "other job"))
        with pytest.raises(StartError, match="different files"):
            first.enter_context(links.using(path, b, "a claim", "job"))
        first.close()
        assert path.resolve() == b

        with folders.locked(here), pytest.raises(Unavailable):
            first.enter_context(MountLinks(there).using(path, a, "a claim", "job"))
        first.enter_context(MountLinks(there).using(path, a, "a claim", "job"))
        second.close()
        assert path.resolve() == a
        folders.remove_links(there)
        assert not path.is_symlink()


def job(replicas=1, plugins=(), mounts=(), **pod):
    container = {"name": "main", "image": "i", "command": ["true"], "volumeMounts": [*mounts]}
    template = {"spec": {"containers": [container], **pod}}
    tasks = [{"name": "worker", "replicas": replicas, "template": template}]
    spec = {"tasks": tasks, "plugins": dict(plugins)}
    document = {"apiVersion": "gpucloud.dev/v1", "kind": "GpuJob", "metadata": {"name": "j"}}
    return msgspec.convert(document | {"spec": spec}, GpuJob)


def test_what_needs_a_network_or_a_mount_is_refused_with_the_way_round(tmp_path):
    def mounting(path, replicas=1, **source):
        mounts, volumes = [{"name": "v", "mountPath": str(path)}], [{"name": "v", **source}]
        return why_not_job(job(replicas, {"pytorch": []}, mounts, volumes=volumes))

    assert "ssh and MPI need" in why_not_job(job(plugins={"ssh": []}))
    assert "Ray needs" in why_not_job(
        job(plugins={"ray": ["--head=worker", "--headContainer=main"]})
    )
    assert "hostAliases" in why_not_job(job(hostAliases=[{"ip": "10.0.0.1", "hostnames": ["db"]}]))
    assert "hide what is there" in mounting(tmp_path, emptyDir={})
    assert "may not create" in mounting("/proc/sys/data", emptyDir={})
    assert "Use $TMPDIR" in mounting(tmp_path / "new", 2, emptyDir={})
    assert mounting(tmp_path / "new", emptyDir={}) is None
    assert mounting(tmp_path / "new", 2, secret={"secretName": "s"}) is None
    assert mounting(tmp_path, 2, hostPath={"path": str(tmp_path)}) is None


@pytest.mark.torch
def test_pytorch_listens_only_on_the_pods_address_when_the_script_names_the_port():
    script = """
import socket, sys
from gpujob.local.node.plain.own_address import install
install("127.63.0.1")
import torch.distributed as dist
port = int(sys.argv[1])
other_job = socket.create_server(("127.63.0.2", port))
dist.init_process_group("gloo", init_method=f"tcp://localhost:{port}", rank=0, world_size=1)
dist.TCPStore("localhost", port).set("key", "value")
"""
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        subprocess.run([sys.executable, "-c", script, str(stranger.getsockname()[1])], check=True)
