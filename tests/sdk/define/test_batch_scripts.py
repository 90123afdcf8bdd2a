"""A script that was written for Slurm or the like never runs at another size in silence."""

import re

import pytest

import gpujob


@pytest.fixture
def script(folder, monkeypatch):
    def write(*lines):
        monkeypatch.chdir(folder({"job.sbatch": "\r\n".join(["#!/bin/bash", *lines, "t"])}))

    return write


@pytest.mark.parametrize(
    ("lines", "flags"),
    [
        (["#SBATCH --nodes=2"], "--replicas 2."),
        (["#SBATCH -N4  # big", "", "#SBATCH --gres=gpu:a100:8"], "--replicas 4 --gpus 8."),
        (["#SBATCH --nodes 2 --gpus=16"], "--replicas 2 --gpus 8."),
        (["#SBATCH --ntasks-per-node=4", "#SBATCH --gpus-per-task=1"], "--gpus 4."),
        (["#SBATCH --gres=gpu"], "--gpus 1."),
        (["#SBATCH --array=0-9%2"], "--sweep ID=0..9 --env 'SLURM_ARRAY_TASK_ID={ID}' --max-p"),
        (["#PBS -l select=2:ngpus=4"], "--replicas 2 --gpus 4."),
    ],
)
def test_a_script_that_asks_for_more_is_refused_with_the_flags_for_it(script, lines, flags):
    script(*lines)
    with pytest.raises(gpujob.InvalidJob, match=re.escape(f"add {flags}")):
        gpujob.job(["bash", "job.sbatch"])


@pytest.mark.parametrize(
    "command",
    [["./job.sbatch"], ["sbatch", "job.sbatch"], ["sh", "-c", "make && bash -x job.sbatch 1"]],
)
def test_a_batch_script_is_found_however_it_is_started(script, command):
    script("#SBATCH --nodes=2")
    with pytest.raises(gpujob.InvalidJob, match="--replicas 2"):
        gpujob.job(command)


def test_a_batch_script_is_found_in_the_folder_that_is_sent(folder):
    root = folder({"sub/job.sh": "#SBATCH -N 2"})
    with pytest.raises(gpujob.InvalidJob, match="--replicas 2"):
        gpujob.job(["sh", "job.sh"], code=root, workdir="sub")
    with pytest.warns(UserWarning, match="have no effect: -N 2"):
        gpujob.job(like=gpujob.job(["sh", "sub/job.sh"]), code=root)


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_flag_overrides_the_script_and_the_rest_is_named(script, replicas):
    script("#SBATCH --nodes=2", "#SBATCH --time=1:00 --job-name=exp-a1-N3")
    with pytest.warns(UserWarning, match="have no effect: --nodes=2 --time=1:00"):
        assert gpujob.job(["bash", "job.sbatch"], replicas=replicas).spec.replicas == replicas


@pytest.mark.filterwarnings("error")
def test_directives_that_slurm_would_not_read_mean_nothing(script):
    script("##SBATCH --nodes=2", "cat > other <<END", "#SBATCH --nodes=2")
    assert gpujob.job(["bash", "job.sbatch"]).spec.replicas == 1
    script("#SBATCH --nodes=2")
    assert gpujob.job(["cat", "job.sbatch"]).spec.replicas == 1
