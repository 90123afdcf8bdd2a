"""Every launcher makes one training of all pods, under every library."""

import json
import re
import shlex
import shutil
import subprocess
from itertools import product
from pathlib import Path

import pytest
import yaml

from tests.frameworks.conftest import EXAMPLES, GPUJOB, NO_TRANSFORMERS

pytestmark = pytest.mark.frameworks

SCRIPT = Path(__file__).with_name("libraries.py")
WEIGHTS = re.compile(r"rank (\d+) of (\d+) has weights (\w+)")
LOSSES = re.compile(r"2 ranks took the held-out loss from ([\d.]+) to ([\d.]+)")
LAUNCHERS = ("python", "torchrun", "accelerate launch")
LIBRARIES = ("trainer", "accelerate", "lightning")
# The examples show these, here and in test_planned_stops.py: each rank ends with the same weights.
OF_EXAMPLES = {("torchrun", "trainer"), ("python", "trainer"), ("python", "lightning")}


@pytest.fixture
def run(local_cluster, tmp_path):
    """Runs a job to its end, and returns its output and its status."""

    def run(document, *, exit_code=0, **env):
        namespace = local_cluster.create_namespace()
        env |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
        document["spec"]["env"] = [{"name": name, "value": value} for name, value in env.items()]
        (tmp_path / "job.yaml").write_text(yaml.safe_dump(document))
        where = ["--kubeconfig", local_cluster.kubeconfig, "-n", namespace]
        result = subprocess.run(
            [GPUJOB, "run", *where, "-f", tmp_path / "job.yaml"],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        print(result.stdout)
        assert result.returncode == exit_code
        stored = local_cluster.kubectl("get", "gpujobs", "-n", namespace, "-o", "json").stdout
        return result.stdout, json.loads(stored)["items"][0]["status"]

    return run


@pytest.fixture
def train(run):
    """Returns each process's rank and world size, and how many different models there are."""

    def train(launcher, library, gpus=0, **env):
        env |= NO_TRANSFORMERS if library in ("lightning", "fabric") else {}
        found = WEIGHTS.findall(run(two_pods(launcher, library, gpus), **env)[0])
        ranks = sorted((int(rank), int(size)) for rank, size, _ in found)
        return ranks, len({weights for *_, weights in found})

    return train


def two_pods(launcher, library, gpus):
    command = [*shlex.split(launcher), str(SCRIPT), library]
    spec = {"image": "i", "command": command, "replicas": 2, "gpus": gpus}
    return {
        "apiVersion": "gpucloud.dev/v1",
        "kind": "GpuJob",
        "metadata": {"name": "train"},
        "spec": spec | {"plugins": {"pytorch": []}},
    }


def one_training(size):
    return [(rank, size) for rank in range(size)], 1


# The longest test comes first, so that the workers end together.
@pytest.mark.timeout(600)  # The first run downloads the model.
@pytest.mark.parametrize(
    ("name", "checkpoint"), [("huggingface", "checkpoint-4"), ("lightning", "latest.ckpt")]
)
def test_an_example_loses_a_rank_resumes_and_learns(run, local_cluster, request, name, checkpoint):
    if name == "huggingface":
        request.getfixturevalue("distilgpt2")
    shutil.copy(EXAMPLES / name / "train.py", local_cluster.workdir)
    env = NO_TRANSFORMERS if name == "lightning" else {}
    output, status = run(yaml.safe_load((EXAMPLES / name / "job.yaml").read_text()), **env)
    assert (status["phase"], status["attempt"]) == ("Succeeded", 1)
    assert "simulated fault" in output
    assert f"resuming from {checkpoint}" in output
    before, after = map(float, LOSSES.search(output).groups())
    assert after < before - 0.1
    first, second = re.findall(r"the weights sum to (\S+)", output)
    assert first == second


@pytest.mark.parametrize(
    ("launcher", "library"),
    [pair for pair in product(LAUNCHERS, LIBRARIES) if pair not in OF_EXAMPLES],
)
def test_two_pods_are_one_training(train, launcher, library):
    assert train(launcher, library) == one_training(2)


@pytest.mark.parametrize(
    ("launcher", "library", "gpus", "env"),
    [
        # With no LOCAL_RANK and no leave to use CPUs, Accelerate decides as it does on real GPUs.
        ("python", "trainer", 2, {"ACCELERATE_USE_CPU": "false"}),
        ("""sh -c 'a=accelerate; $a launch "$@"' sh""", "accelerate", 0, {}),
        ("torchrun --standalone --nnodes=1", "accelerate", 1, {}),
    ],
    ids=["python on several GPUs", "a hidden launcher", "standalone"],
)
def test_pods_that_would_each_train_alone_are_refused(run, launcher, library, gpus, env):
    output, status = run(two_pods(launcher, library, gpus), exit_code=1, **env)
    assert f"run `torchrun {SCRIPT}`" in status["failures"][0]["exception"]
    assert not WEIGHTS.search(output)


def test_a_trainer_that_evaluates_first_still_shares_its_gradients(train):
    assert train("python", "evaluating_trainer") == one_training(2)


def test_fabric_meets_on_the_users_own_port(train):
    assert train("python", "fabric", MASTER_PORT="29400") == one_training(2)


def test_lightning_starts_a_process_for_each_counted_gpu(train):
    assert train("python", "lightning", gpus=2) == one_training(4)


def test_accelerates_launcher_for_several_gpus_finds_the_other_pods(train):
    """These are the flags that it gives itself when it sees two GPUs."""
    launcher = "accelerate launch --multi_gpu --num_processes 2"
    assert train(launcher, "accelerate", gpus=2) == one_training(4)
