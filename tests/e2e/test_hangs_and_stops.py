"""Stalls, stacks and `spec.stop` on the local cluster."""

import sys

import pytest

import gpujob
from tests.support.commands import eventually
from tests.support.specs import on

IN_PLACE = {"recovery": {"mode": "InPlace"}}
TORCHRUN = ["torchrun", "--nproc-per-node=2"]

# The signal's handler saves, and exits with 0.
SAVER = """
import os, pathlib, signal, sys, time
saved = pathlib.Path(sys.argv[1], os.environ["RANK"])
def save(*_):
    time.sleep(0.2)
    saved.write_text("saved")
    sys.exit(0)
signal.signal(signal.SIGUSR1, save)
print("resumed" if saved.exists() else "fresh")
time.sleep(600)
"""

# Rank 1 hangs outside the all_reduce. After a signal, all agree on a step, save it and resume.
TRAINER = """\
import os, pathlib, signal, sys, time
import torch, torch.distributed as dist
def load_batch():
    time.sleep(600)
told = []
signal.signal(signal.SIGUSR1, lambda *_: told.append(1))
dist.init_process_group("gloo")
saved = pathlib.Path(sys.argv[1], str(dist.get_rank()))
batches = iter(torch.utils.data.DataLoader(range(9), num_workers=1))
if not saved.exists():
    while not (stop := torch.tensor([len(told)]), dist.all_reduce(stop))[0].item():
        print("training")
        time.sleep(0.2)
    saved.write_text("saved")
    os._exit(0)  # Gloo can abort a Python that shuts down just after a collective.
print("resumed")
if dist.get_rank() == 1:
    load_batch()
dist.all_reduce(torch.ones(1))
"""


@pytest.fixture
def client(local_cluster, jobs):
    with gpujob.Client(kubeconfig=local_cluster.kubeconfig, namespace=jobs.namespace) as client:
        yield client


@pytest.fixture
def folder(local_cluster, tmp_path):
    (folder := local_cluster.workdir / tmp_path.name).mkdir()
    return folder


def submit(client, folder, launcher, script, **fields):
    (folder / "train.py").write_text(script)
    command = [*launcher, f"{folder}/train.py", str(folder)]
    stop = {"stop_signal": "USR1", "stop_grace": 60}
    client.submit(gpujob.job(command, name="job", plugins=["pytorch"], **stop, **fields))


def suspend(client, jobs):
    """The exit code of the pod."""
    client.suspend("job")
    ended = jobs.pods.wait("job", lambda p: p["status"].get("phase") in ("Failed", "Succeeded"))
    assert ended["spec"]["terminationGracePeriodSeconds"] == 60
    return ended["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"]


def test_a_rank_behind_a_shell_gets_the_signal_and_its_exit_0_is_no_success(jobs, client, folder):
    submit(client, folder, ["sh", "-c", 'python "$@"; true', "sh"], SAVER)
    jobs.wait_for_log("job", "fresh")
    assert suspend(client, jobs) == 143
    assert (folder / "0").read_text() == "saved"


def test_scaling_in_place_lets_a_warm_rank_save_first(jobs, client, folder):
    recovery = {"mode": "InPlace", "preload": ["decimal"]}
    submit(client, folder, ["python"], SAVER, recovery=recovery, replicas=2)
    jobs.wait_for_log("job-worker-0", "fresh")
    jobs.wait_for_log("job-worker-1", "fresh")
    (group,) = client.stacks("job").groups
    assert group.ranks == (0, 1)
    assert [frame.file for frame in group.frames] == [f"{folder}/train.py"]
    client.scale("job", 3)
    jobs.wait_for_log("job-worker-0", "resumed")
    assert "fresh" in jobs.logs("job-worker-0")  # It is the same pod.


def test_a_job_without_the_hook_says_how_to_get_it(client):
    client.submit(gpujob.job([sys.executable, "-c", "pass"], name="job"))
    with pytest.raises(gpujob.JobError, match="job cannot show stacks: it has none of code"):
        client.stacks("job")


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("fields", [{}, IN_PLACE], ids=["new pods", "in place"])
def test_torchrun_saves_at_a_suspend_and_its_hung_rank_is_named(jobs, client, folder, fields):
    submit(client, folder, TORCHRUN, TRAINER, stall_timeout="1h", **fields)
    jobs.wait_for_log("job", "training")
    assert suspend(client, jobs) == 143
    assert [(folder / rank).read_text() for rank in "01"] == ["saved", "saved"]

    client.resume("job")
    jobs.status_when("job", lambda s: (s.get("phase"), s.get("attempt")) == ("Running", 1))
    jobs.wait_for_log("job", "resumed")
    at = {"file": f"{folder}/train.py", "line": 4, "function": "load_batch"}
    groups = ()
    while [group.at and group.at.line for group in groups] != [4, 19]:  # Until both are there.
        groups = client.stacks("job").groups
    assert [(g.ranks, g.is_odd) for g in groups] == [((1,), True), ((0,), False)]

    jobs.kubectl("patch", "gj", "job", "--type=merge", '-p={"spec":{"stallTimeout":"3s"}}')
    (failure,) = jobs.status_when("job", lambda status: status.get("failures"))["failures"]
    assert (failure["reason"], failure["pod"], failure["rank"]) == ("Stalled", "job", 1)
    assert failure["hang"] == {"ranks": "1", "at": at, "waiting": 1}


# It is silent for several timeouts, and then waits for a file that never comes.
QUIET = """\
import pathlib, sys, time
print("fresh")
for step in range(60):
    time.sleep(0.2)
pathlib.Path(sys.argv[1]).touch()
while True:
    time.sleep(0.2)
"""


@pytest.mark.slow
def test_a_silent_job_lives_while_it_advances_and_stalls_when_it_only_waits(jobs, client, folder):
    delayed = {"policies": [on("Stalled", "TerminateJob", timeout="2s")]}
    kinds = {"plain": {}, "in-place": IN_PLACE, "delayed": delayed, "private": {}}
    for name, fields in kinds.items():
        command = ["python", "-c", QUIET, str(folder / name)]
        job = gpujob.job(command, name=name, stall_timeout="3s", max_retry=0, **fields)
        if name == "private":
            job.metadata.annotations["gpucloud.dev/log-excerpts"] = "false"
        client.submit(job)
    for name in kinds:
        (failure,) = jobs.final_status(name)["failures"]
        assert (failure["reason"], (folder / name).exists()) == ("Stalled", True)
        assert ("hang" in failure) == (name != "private")


def test_why_names_the_rank_that_hangs_though_another_logged_last(jobs, client, folder):
    script = """\
import os, time
print("fresh") if os.environ["RANK"] == "0" else None
def load_batch(): time.sleep(600)
load_batch() if os.environ["RANK"] == "1" else time.sleep(600)
"""
    ignored = {"stall_timeout": "2s", "policies": [on("Stalled", "Ignore")]}
    submit(client, folder, ["python"], script, replicas=3, **ignored)

    def suspicion():
        first = client.why("job").findings[0]
        return first if "Rank 1 was apart" in str(first.facts) else None

    assert "--rank 1" in eventually(suspicion).steps[0].command
