"""What each launcher is given, and what is said of those that cannot be wired."""

import shlex

import pytest

from tests.plugins.jobs import Rendered, gpus, task, variables, warnings

PYTORCH = {"pytorch": []}
CLAIM = {"resources": {"claims": [{"name": "gpu"}]}}
NAMES = ("PET_NPROC_PER_NODE", "LOCAL_RANK", "ACCELERATE_USE_CPU", "PL_TRAINER_DEVICES")


@pytest.mark.parametrize(
    ("pods", "container", "expected"),
    [
        (2, {}, ("1", "0", "true", None)),
        (2, gpus(1), ("1", "0", None, None)),
        (2, gpus(8), ("8", None, None, None)),
        (2, gpus(8, "amd.com/gpu"), ("8", None, None, None)),
        (2, gpus(2, "nvidia.com/mig-1g.5gb"), ("2", None, None, None)),
        (2, gpus(8) | variables(PET_NPROC_PER_NODE="1"), ("1", "0", None, "1")),
        (2, variables(PET_NPROC_PER_NODE="2"), ("2", None, "true", "2")),
        (2, CLAIM, ("1", "0", None, "1")),
        (2, CLAIM | variables(PET_NPROC_PER_NODE="gpu"), ("gpu", None, None, None)),
        (2, variables(ACCELERATE_USE_CPU="false", LOCAL_RANK="3"), ("1", "3", "false", None)),
        (1, gpus(1), ("1", None, None, None)),
        (1, CLAIM, ("1", None, None, None)),
    ],
)
def test_the_libraries_are_told_how_many_processes_run_and_on_what(pods, container, expected):
    env = Rendered(PYTORCH, task("worker", pods, container)).env("worker")
    assert tuple(map(env.get, NAMES)) == expected


def test_a_resource_that_the_job_calls_its_gpu_is_counted():
    job = Rendered(PYTORCH, replicas=2, gpus=4, gpuResource="example.com/chip")
    assert job.env("worker")["PET_NPROC_PER_NODE"] == "4"


@pytest.mark.parametrize(
    "wired",
    [
        "accelerate launch --cpu train.py --config_file x --tpu",
        "/venv/bin/accelerate-launch --cpu -m trainer",
        "python3 -u -m accelerate.commands.launch --cpu train.py",
        "env A=/b uv run accelerate launch --cpu train.py",
        "sh -c 'pip install accelerate && A=1 accelerate launch --cpu train.py | tee log'",
        "bash -euo pipefail -c 'accelerate launch --cpu a.py; exec accelerate launch --cpu b.py'",
        'bash -lc "# it\'s time\naccelerate \\\n  launch --cpu train.py"',
    ],
)
def test_accelerate_launch_is_told_of_pods_without_gpus(wired):
    command = shlex.split(wired.replace(" --cpu", ""))
    job = Rendered(PYTORCH, replicas=2, command=command)
    assert job.command("worker") == shlex.split(wired)
    assert job.manifests.warnings == []
    for other in ({"replicas": 1}, {"replicas": 2, "gpus": 1}):
        assert Rendered(PYTORCH, command=command, **other).command("worker") == command


@pytest.mark.parametrize(
    "line",
    [
        "accelerate launch --cpu train.py",
        "accelerate launch --multi-gpu train.py",
        "accelerate launch --config_file=mine.yaml train.py",
        "echo accelerate launch",
        "python train.py accelerate launch",
        """sh -c 'echo "a; accelerate launch" # accelerate launch'""",
        """sh -c "echo 'unclosed; accelerate launch" """,
    ],
)
def test_no_other_command_is_touched(line):
    command = shlex.split(line)
    assert Rendered(PYTORCH, replicas=2, command=command).command("worker") == command


def test_the_images_entrypoint_stays():
    worker = task("worker", 2, {"args": ["accelerate", "launch", "train.py"]})
    container = Rendered(PYTORCH, worker).container("worker")
    assert container["args"] == ["accelerate", "launch", "--cpu", "train.py"]
    assert "command" not in container


@pytest.mark.parametrize(
    ("line", "count", "words"),
    [
        ("python -u train.py --key=secret", 8, "be refused; run `torchrun train.py`"),
        ("sh -c 'cd /job && python -m trainer'", 2, "run `torchrun -m trainer`"),
        ("torchrun --standalone train.py", 1, "do not train together; run `torchrun train.py`"),
        ("torchrun --nnodes 1 train.py", 0, "do not train together"),
        ("torchrun --nproc_per_node=2 train.py", 8, "some of 8 GPUs idle"),
        ("deepspeed --num_gpus 8 train.py", 8, "alone; run `torchrun train.py`"),
        ("accelerate launch --num_processes 16 t.py", 8, "--num_processes=16 --num_machines=2"),
        ("accelerate launch --num_machines 2 t.py", 1, "--machine_rank=$(NODE_RANK)"),
        ("accelerate launch --config_file z3.yaml t.py", 8, "multinode_launcher=standard"),
        ("accelerate launch --config_file c.yaml t.py", 0, "the flags `--cpu --num_processes=2"),
        ("bash run.sh -c config.yaml", 0, "`accelerate launch --cpu`"),
        ("./run.sh", 0, "`accelerate launch --cpu`"),
    ],
)
def test_a_command_that_would_go_wrong_is_answered_with_one_that_works(line, count, words):
    (warning,) = warnings(PYTORCH, replicas=2, gpus=count, command=shlex.split(line))
    assert words in warning


@pytest.mark.parametrize(
    ("line", "count"),
    [
        ("python train.py", 1),
        ("torchrun train.py --standalone", 8),
        ("python -m torch.distributed.run train.py", 8),
        ("sh -c 'pip install deepspeed; python prepare.py; torchrun train.py'", 8),
        ("accelerate launch --use_fsdp train.py", 8),
        ("accelerate launch --config_file c --machine_rank $(NODE_RANK) train.py", 8),
        ("deepspeed --hostfile hosts train.py", 8),
        ("bash run.sh", 8),
    ],
)
def test_a_command_that_works_draws_no_warning(line, count):
    assert warnings(PYTORCH, replicas=2, gpus=count, command=shlex.split(line)) == []


def test_gpus_that_cannot_be_counted_are_reported():
    (warning,) = warnings(PYTORCH, task("worker", 2, CLAIM | {"command": ["torchrun", "t.py"]}))
    assert warning.startswith("task worker, container worker: gpujob cannot count its GPUs")
