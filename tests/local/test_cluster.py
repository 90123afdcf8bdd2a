"""Whole clusters, each started as a user starts one."""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

import gpujob
from gpujob.local import LocalCluster, LocalClusterError, folders
from gpujob.local.folders import cache_folder
from gpujob.local.linux import descendants
from gpujob.local.programs import ensure_programs
from tests.local.support import is_running, sh
from tests.support.cluster import Cluster
from tests.support.commands import eventually

BWRAP_AS_ROOT = ["--unshare-user", "--uid", "0", "--cap-add", "ALL", "--dev-bind", "/", "/"]
IDLE = ["sh", "-c", "setsid sleep 1000 & echo > $0; wait"]


def gpujob_command(*args, python=sys.executable):
    return [python, "-m", "gpujob", *map(str, args)]


@pytest.fixture
def env(tmp_path):
    """An environment in which clusters keep their folders and their record under `tmp_path`."""
    (tmp_path / "tmp").mkdir()
    return {
        **os.environ,
        "TMPDIR": str(tmp_path / "tmp"),
        "XDG_STATE_HOME": str(tmp_path / "state"),
    }


@pytest.mark.usefixtures("programs")
@pytest.mark.slow
def test_two_runs_at_once_and_nothing_is_left_however_they_end(tmp_path, env):
    endings = signal.SIGINT, signal.SIGKILL
    runs = [
        subprocess.Popen(
            gpujob_command("run", "--local", "--name", "same", "--", *IDLE, ending.name),
            cwd=tmp_path,
            env=env,
            start_new_session=True,
        )
        for ending in endings
    ]
    try:
        for ending in endings:
            eventually((tmp_path / ending.name).exists)
        processes = [pid for run in runs for pid in descendants(run.pid)]
        assert len(list((tmp_path / "tmp").iterdir())) == 2
        for run, ending in zip(runs, endings, strict=True):
            os.killpg(run.pid, ending)
        assert [run.wait() for run in runs] == [130, -signal.SIGKILL]
    finally:
        for run in runs:
            run.kill()
    eventually(lambda: not any(map(is_running, processes)))
    assert list((tmp_path / "tmp").iterdir()) == []


@pytest.mark.usefixtures("programs")
def test_killing_up_before_it_returns_leaves_no_process(tmp_path, env):
    with subprocess.Popen(gpujob_command("local", "up"), cwd=tmp_path, env=env) as up:
        eventually(lambda: list(tmp_path.glob("state/gpujob/cluster/node.log")))
        processes = descendants(up.pid)
        up.kill()
    eventually(lambda: not any(map(is_running, processes)))
    assert not (tmp_path / "state" / "gpujob" / "local.json").exists()


@pytest.mark.usefixtures("programs")
@pytest.mark.slow
def test_up_deals_out_the_visible_gpus_and_down_leaves_nothing(tmp_path, env):
    stand_in = tmp_path / "bin" / "nvidia-smi"
    stand_in.parent.mkdir()
    stand_in.write_text("#!/bin/sh\nprintf '0, GPU-aa\\n1, GPU-bb\\n2, GPU-cc\\n'\n")
    stand_in.chmod(0o755)
    env = {**env, "PATH": f"{stand_in.parent}:{os.defpath}", "CUDA_VISIBLE_DEVICES": "2,0"}

    def local(*args):
        command = gpujob_command("local", *args)
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    assert "No local cluster is up" in local("kubeconfig").stderr
    try:
        started = local("up", "--gpus-per-node", 3)
        assert started.returncode == 0, started.stderr
        assert started.stderr.count("`image` is ignored") == 1
        assert "only counted: 1 of 3" in started.stderr
        assert local("up", "--gpus-per-node", 3).stdout == started.stdout
        assert "other settings is already up" in local("up", "--nodes", 2).stderr

        (tmp_path / "config").write_text(local("kubeconfig").stdout)
        cluster = Cluster(tmp_path / "config")
        script = "import os, gpujob; print([os.environ['CUDA_VISIBLE_DEVICES']])"
        containers = [
            {"name": name, "image": "ignored", "command": ["python", "-c", script]}
            | {"resources": {"limits": {"nvidia.com/gpu": count}}}
            for name, count in (("a", 1), ("b", 2), ("c", 0))
        ]
        spec = {"restartPolicy": "Never", "containers": containers}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec}
        cluster.kubectl("create", "-f", "-", stdin=json.dumps(pod))
        cluster.kubectl("wait", "pod/p", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=1m")
        seen = [cluster.kubectl("logs", "p", "-c", name).stdout for name in "abc"]
        assert seen == [f"{[devices]}\n" for devices in ("2", "0", "")]

        folder = tmp_path / "state" / "gpujob" / "cluster"
        processes = descendants(folders.daemon_of(folder))
    finally:
        stopped = local("down")
    assert "is down" in stopped.stderr
    assert not any(map(is_running, processes))
    assert not folder.exists()
    assert local("kubeconfig").returncode == 1
    assert local("down").returncode == 0


@pytest.mark.usefixtures("programs")
@pytest.mark.slow
def test_a_notice_comes_once_and_killing_the_daemon_kills_every_part(tmp_path):
    notices = []
    with LocalCluster(workdir=tmp_path, notify=notices.append) as cluster:
        kubectl = Cluster(cluster.kubeconfig).kubectl
        for name in "a", "b":
            kubectl("run", name, "--image=ignored", "--privileged", "--command", "--", *IDLE, name)
            eventually((tmp_path / name).exists)
        daemon = folders.daemon_of(cluster.kubeconfig.parent)
        processes = descendants(daemon)
        os.kill(daemon, signal.SIGKILL)
        eventually(lambda: not any(map(is_running, processes)))
    assert not cluster.kubeconfig.parent.exists()
    assert sum("`spec.containers[].securityContext`" in notice for notice in notices) == 1


def test_a_record_from_a_later_release_is_not_misread(tmp_path, env):
    record = tmp_path / "state" / "gpujob" / "local.json"
    record.parent.mkdir(parents=True)
    record.write_text('{"format": 3}')
    result = subprocess.run(
        gpujob_command("local", "down"), env=env, capture_output=True, text=True
    )
    assert (result.returncode, record.exists()) == (1, True)
    assert "has the format 3" in result.stderr


@pytest.fixture
def stranger(programs):
    """How to run gpujob as an ordinary user, in a home that holds copies of what it needs."""
    if os.geteuid() != 0:
        pytest.skip("every other test already runs as an ordinary user")
    user = {"user": 4242, "group": 4242, "extra_groups": []}
    with tempfile.TemporaryDirectory(prefix="a home ", dir="/tmp") as name:
        home, programs = Path(name), ensure_programs().prefix
        os.chown(home, 4242, 4242)
        copy = home / ".cache" / "gpujob" / programs.relative_to(cache_folder())
        link = os.link if programs.stat().st_dev == home.stat().st_dev else shutil.copy
        shutil.copytree(programs, copy, symlinks=True, copy_function=link)
        packages = [str(Path(gpujob.__file__).parents[1]), sysconfig.get_path("purelib")]
        env = {"HOME": name, "PATH": os.defpath, "PYTHONPATH": os.pathsep.join(packages)}
        options = {**user, "cwd": home, "env": env, "capture_output": True, "text": True}
        pythons = [
            python
            for python in (sys.executable, f"/usr/bin/python{sysconfig.get_python_version()}")
            if not subprocess.run(
                ["env", python, "-c", "import gpujob.local"], **options
            ).returncode
        ]
        if not pythons:
            pytest.skip("no other user can run this Python and read its packages")
        yield (
            home,
            lambda *args: subprocess.run(gpujob_command(*args, python=pythons[0]), **options),
        )


@pytest.mark.slow
@pytest.mark.sandbox("ssh")
def test_an_ordinary_user_runs_a_job(stranger):
    home, run = stranger
    script = (
        "peer=j-worker-$((1 - RANK)).j.default.svc.cluster.local.;"
        "until getent hosts $peer; do sleep 0.1; done;"
        "ls /root/.ssh; touch done-$RANK; until [ -e done-0 -a -e done-1 ]; do sleep 0.1; done"
    )
    plugins = "--plugin", "pytorch", "--plugin", "ssh"
    result = run(
        "run", "--local", "--name", "j", "--replicas", 2, *plugins, "--", "sh", "-ec", script
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("id_rsa.pub") == 2
    assert [file.stat().st_uid for file in home.glob("done-*")] == [4242, 4242]
    if not Path("/dev/net/tun").exists() or not Path("/dev/net/tun").stat().st_mode & 0o002:
        assert "not the outside network: /dev/net/tun cannot be opened" in result.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root has rights over another user's folder")
async def test_root_keeps_its_rights_over_another_users_folder(pods, tmp_path):
    theirs = tmp_path / "theirs"
    theirs.mkdir(0o700)
    os.chown(theirs, 4242, 4242)
    await pods.output("a", sh("touch file", workingDir=str(theirs)))
    assert (theirs / "file").stat().st_uid == 0


@pytest.mark.skipif(not os.access("/dev/net/tun", os.W_OK), reason="pasta needs /dev/net/tun")
@pytest.mark.usefixtures("programs")
@pytest.mark.slow
@pytest.mark.sandbox("a network for each pod")
def test_pods_reach_the_outside_but_not_the_hosts_loopback(tmp_path):
    """The "host" is a network namespace of the test's own, with a web server in it."""
    (tmp_path / "hosts").write_text("192.0.2.1 data.test\n")
    host = [*BWRAP_AS_ROOT, "--unshare-net", "--ro-bind", tmp_path / "hosts", "/etc/hosts"]
    script = Path(__file__).with_name("lonely_host.py")
    result = subprocess.run(
        [ensure_programs().path("bwrap"), *host, sys.executable, script],
        cwd=tmp_path,
        env={name: value for name, value in os.environ.items() if "proxy" not in name.lower()},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert [line.split()[-1] for line in result.stdout.splitlines()] == [
        "reached",
        *["unreachable"] * 2,
    ]


def test_on_macos_the_error_names_the_way_out(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(LocalClusterError, match=r"this is macOS.*Linux virtual machine"):
        LocalCluster().__enter__()


def test_bad_settings_are_refused(tmp_path):
    with pytest.raises(LocalClusterError, match="at least 1 node"):
        LocalCluster(nodes=0)
    with pytest.raises(LocalClusterError, match="No such file or directory"):
        LocalCluster(workdir=tmp_path / "absent")
