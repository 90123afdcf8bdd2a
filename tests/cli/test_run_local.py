"""`gpujob run --local`, which brings its own cluster."""

import os
import signal
from pathlib import Path

import click
import msgspec
import pytest

from gpujob import GpuJob
from gpujob.cli import fitting
from tests.support.commands import documents, eventually, script, started
from tests.support.specs import BASIC, job_document, short, task


def job(spec, **status):
    document = job_document(spec)
    if status:
        counters = ["attempt", "retryCount", "disruptionCount", "gpus", "observedGeneration"]
        document["status"] = dict.fromkeys(counters, 0) | status
    return msgspec.convert(document, GpuJob)


def processes_in(folder):
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            if link.readlink() == folder:
                found.append(link.parent.name)
        except OSError:
            continue
    return found


def test_it_runs_in_the_current_folder_with_enough_gpus_and_passes_on_the_exit_code(tmp_path):
    (tmp_path / "train.sh").write_text("echo $(echo ran) here; exit 7")
    flags = ["--local", "--gpus=4", "-n", "team"]
    with started(tmp_path / "none", "run", *flags, "--", "sh", "train.sh", cwd=tmp_path) as run:
        assert run.finish() == 7
    assert "[worker-0] ran here" in run.lines
    assert not any("image" in line for line in run.lines)


def test_ctrl_c_stops_everything(tmp_path):
    (tmp_path / "job.yaml").write_text(documents(script("echo up; sleep 600")))
    with started(tmp_path / "none", "run", "--local", "-f", "job.yaml", cwd=tmp_path) as run:
        run.expect("`image` is ignored")
        run.expect("[worker-0] up")
        assert len(processes_in(tmp_path)) > 1
        run.process.send_signal(signal.SIGINT)
        assert run.finish() == 130
    assert not any("Traceback" in line or "Reattach" in line for line in run.lines)
    eventually(lambda: not processes_in(tmp_path))


def test_it_ends_when_its_cluster_dies(tmp_path):
    command = ["run", "--local", "--", "sh", "-c", "echo up; sleep 600"]
    with started(tmp_path / "none", *command, cwd=tmp_path) as run:
        run.expect("[worker-0] up")
        pid = run.process.pid
        [supervisor] = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        os.kill(int(supervisor), signal.SIGKILL)
        assert run.finish() == 1
    assert run.lines[-1] == "Error: the local cluster has stopped, and its jobs with it"


@pytest.mark.parametrize(
    ("specs", "nodes", "real", "expected"),
    [
        ([short()], 1, 0, 0),
        ([short(3, gpus=2)], 1, 0, 6),
        ([short(3, gpus=2)], 2, 0, 4),
        ([short(3, gpus=2)], 1, 4, 6),
        ([short(gpus=1)], 1, 8, 8),
        ([short(gpus=1)], 2, 8, 4),
        ([short(gpus=8), short(gpus=8)], 1, 8, 8),
        ([short(gpus=8), short(gpus=8)], 1, 0, 16),
        ([{"tasks": [task("a", 2, gpus=1), task("b", gpus=2)]}], 2, 0, 3),
    ],
)
def test_nodes_are_sized_for_the_jobs(specs, nodes, real, expected):
    assert fitting.gpus_per_node([job(spec) for spec in specs], nodes, real) == expected


def test_a_gang_that_cannot_fit_is_refused_but_pods_that_can_take_turns_are_not():
    fitting.check_gangs_fit([job(short(3, gpus=2, scheduling=BASIC))], 2, 3)
    fitting.check_gangs_fit([job(short(3, gpus=2))], 3, 2)
    with pytest.raises(click.ClickException, match="6 GPUs in 3 pods at once"):
        fitting.check_gangs_fit([job(short(3, gpus=2))], 2, 3)


def test_it_gives_up_only_when_no_job_can_move():
    unplaced = job(short(), phase="Pending", message="Pod job cannot be placed: no room")
    suspended = job(short(), phase="Aborted", reason="Suspended")
    fitting.check_progress([unplaced], 1)
    fitting.check_progress([unplaced, job(short(), phase="Running")], 600)
    with pytest.raises(click.ClickException, match="job can never be placed"):
        fitting.check_progress([unplaced, suspended], 600)
    with pytest.raises(click.ClickException, match="job is suspended"):
        fitting.check_progress([suspended], 600)
