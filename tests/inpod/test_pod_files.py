"""Each attempt in a pod finds the files that a new pod would have."""

import os
import random
import shutil
import stat
import subprocess
import sys

import pytest

from gpujob.api.validation.document import parse_job
from gpujob.inpod.launch import Launch
from gpujob.inpod.supervisor import pod_files
from gpujob.inpod.supervisor.pod_files import NeedsNewPod, PodFiles
from gpujob.manifests import JobManifests
from tests.inpod.attempts import attempt
from tests.inpod.pods import until


def portrait(top):
    """Each entry's kind, mode, time and content."""
    found = {}
    for path in (top, *top.rglob("*")):
        status = path.lstat()
        is_file = stat.S_ISREG(status.st_mode)
        content = path.read_bytes() if is_file else path.is_symlink() and path.readlink()
        found[path] = status.st_mode, status.st_mtime_ns, content
    return found


def remembered(**fields):
    files = PodFiles(Launch(**fields), {})
    files.remember()
    return files


def meddle(top, outside, chance):
    """Do one thing that a script might, to some entry."""
    path = chance.choice([top, *sorted(top.rglob("*"))])
    other = top / chance.choice(["a", "b", "a/cfg", "link", "new é\n"])

    def remove():
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()

    def edit_unseen():
        status = path.stat()
        path.write_bytes(b"x" * status.st_size)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    anywhere = [lambda: (path / "made/deep").mkdir(parents=True), (path / "lock").touch]
    below = [remove, edit_unseen, lambda: path.chmod(0o700), lambda: path.rename(other)]
    below += [lambda: (remove(), path.symlink_to(outside)), lambda: (remove(), path.mkdir())]
    below += [lambda: (remove(), path.touch()), lambda: os.link(path, other)]
    try:
        if path.is_symlink():
            chance.choice([remove, lambda: path.rename(other)])()
        elif not (other.parent.is_symlink() or path.resolve().is_relative_to(outside)):
            chance.choice(anywhere + below * (path != top))()
    except OSError:  # Such as a write to a folder.
        pass


@pytest.mark.parametrize("seed", range(10))
def test_whatever_an_attempt_does_is_undone_and_no_link_is_followed(tmp_path, seed):
    top, outside, chance = tmp_path / "code", tmp_path / "claim", random.Random(seed)
    for path in (top / "a/cfg", top / "b/cfg", top / "b/c/d", top / "run", outside / "cfg"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(path))
    (top / "run").chmod(0o751)
    (top / "link").symlink_to(outside)
    before, files = portrait(tmp_path), remembered(own_folders=[str(top)])
    for _ in range(8):
        for _ in range(chance.randint(1, 8)):
            meddle(top, outside, chance)
        files.restore()
        assert portrait(tmp_path) == before


def test_two_folders_that_swapped_names_get_their_own_files_back(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "cfg").write_text(name)
    before, files = portrait(tmp_path), remembered(own_folders=[str(tmp_path)])
    for old, new in ("ac", "ba", "cb"):
        (tmp_path / old).rename(tmp_path / new)
    files.restore()
    assert portrait(tmp_path) == before


def test_a_file_too_large_to_copy_takes_a_new_pod_only_once_it_has_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(pod_files, "_LARGEST_COPY", 3)
    (tmp_path / "data").write_text("large")
    files = remembered(own_folders=[str(tmp_path)])
    files.restore()
    (tmp_path / "data").write_text("other")
    with pytest.raises(NeedsNewPod, match="data, of which there is no copy"):
        files.restore()


def test_nothing_is_taken_from_under_a_sidecar(tmp_path):
    files = remembered(sidecar_folders=[str(tmp_path)])
    (tmp_path / "socket").touch()
    with pytest.raises(NeedsNewPod, match="a sidecar may be using"):
        files.restore()
    assert (tmp_path / "socket").exists()


def test_a_process_that_no_container_runtime_started_leaves_the_root_alone(tmp_path):
    files = remembered(image_root=str(tmp_path))
    (tmp_path / "the-hosts").touch()
    files.restore()
    assert (tmp_path / "the-hosts").exists()


IN_A_CONTAINER = """
import json, os, subprocess
from gpujob.inpod.launch import Launch
from gpujob.inpod.supervisor.pod_files import NeedsNewPod, PodFiles
from gpujob.inpod.supervisor import pod_files
pod_files._own_start = lambda: 2**63  # As if the image were long there.
def sh(text): return subprocess.run(["sh", "-ec", text], check=True, capture_output=True, text=True)
sh('''mount -t tmpfs none layers; cd layers
mkdir -p image/usr/lib/__pycache__ image/tmp image/data upper work root
echo image > image/usr/lib/conf; echo image > image/tmp/conf
mount -t overlay none -o lowerdir=image,upperdir=upper,workdir=work root
mount -t tmpfs none root/data''')
os.chdir("layers/root/tmp")
files = PodFiles(Launch(image_root=os.path.dirname(os.getcwd())), {})
files.remember()
sh('''cd ..; mkdir -p outputs root/.cache/torch_extensions; touch root/.cache/torch_extensions/lock
echo more >> tmp/conf; touch usr/lib/new usr/lib/__pycache__/x.pyc data/checkpoint''')
files.restore()
print(sh("cd ..; find . -type f -o -empty | sort; cat tmp/conf").stdout)
sh("echo more >> ../usr/lib/conf")
try: files.restore()
except NeedsNewPod as reason: print(str(reason).rpartition("/root")[2])
"""


def test_a_containers_own_layer_is_put_back_and_its_claims_are_not(tmp_path):
    (tmp_path / "layers").mkdir()
    unshare = ["unshare", "--map-root-user", "--mount-proc", "--pid", "--fork"]
    command = [*unshare, sys.executable, "-c", IN_A_CONTAINER]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    if (
        "unshare:" in ran.stderr
        or "CalledProcessError: Command '['sh', '-ec', 'mount" in ran.stderr
    ):
        pytest.skip("this user cannot mount an overlay in a namespace of its own")
    assert ran.stdout.split("\n") == [
        *("./data/checkpoint", "./tmp/conf", "./usr/lib/__pycache__/x.pyc", "./usr/lib/conf"),
        *("image", "", "/usr/lib/conf, of which there is no copy", ""),
    ], ran.stderr


def test_each_attempt_finds_the_code_as_setup_left_it(start_pod, tmp_path):
    setup = "sed -i s/lr=1/lr=2/ cfg; rm -r data; ln -s .. data; echo made > made; rm gone"
    script = "cat cfg made; stat -c '%n %F %a %y' *; echo lr=3 >> cfg; rm data; : > made; exit 1"
    files, code = {"cfg": "lr=1\n", "data/sent": "", "gone": ""}, str(tmp_path / "code")
    pod = start_pod(files, "sh", "-c", script, setup=setup, own_folders=[code])
    first, *later = (attempt(pod, number) for number in range(3))
    assert (first[:2], later) == (["lr=2", "made"], [first, first])


def test_a_pod_whose_setup_left_a_process_is_not_used_again(start_pod):
    pod = start_pod({}, "false", setup="(while [ -d /proc/$$ ]; do sleep 0.1; done) &")
    attempt(pod, 0)
    pod.order(1)
    until(lambda: pod.process.poll() is not None)
    assert "cannot restart in place: setup left pid" in pod.log


def test_only_volumes_that_go_with_the_pod_are_put_back():
    volumes = {
        "empty": {"emptyDir": {}},
        "shared": {"emptyDir": {}},
        "claim": {"persistentVolumeClaim": {"claimName": "c"}},
        "host": {"hostPath": {"path": "/tmp"}},
    }
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in volumes]
    sidecar = {"name": "s", "image": "i", "restartPolicy": "Always", "volumeMounts": mounts[1:2]}
    spec = {
        "containers": [{"name": "c", "image": "i", "command": ["true"], "volumeMounts": mounts}],
        "initContainers": [sidecar],
        "volumes": [{"name": name, **source} for name, source in volumes.items()],
    }

    def folders(**more):
        task = {"name": "a", "template": {"spec": spec | more}}
        job = {"apiVersion": "gpucloud.dev/v1", "kind": "GpuJob", "metadata": {"name": "job"}}
        job = parse_job(job | {"spec": {"tasks": [task], "recovery": {"mode": "InPlace"}}})
        [container] = JobManifests(job).draft("a", 0).containers
        env = {entry["name"]: entry.get("value") for entry in container["env"]}
        launch = Launch.take_from(env)
        return launch.own_folders, launch.sidecar_folders

    assert folders() == (["/empty", "/dev/shm"], ["/shared"])
    assert folders(hostIPC=True) == (["/empty"], ["/shared"])
