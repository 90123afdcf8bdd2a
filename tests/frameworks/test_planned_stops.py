"""The manual's recipes for saving before a planned stop, on the real libraries."""

import json
import os
import re
import shutil
import time
from pathlib import Path

import pytest

import gpujob
from tests.frameworks.conftest import EXAMPLES, NO_TRANSFORMERS
from tests.support.commands import code_blocks

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(600)]

ROUNDS = int(os.environ.get("GPUJOB_ROUNDS", "1"))

PYTORCH = """\
import pathlib, signal, sys
import torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
start, steps, device = 1, 10**6, "cpu"
def train(step):
    model(torch.ones(1)).backward()
    optimizer.step()
def save(step):
    torch.save({"global_step": step}, pathlib.Path(sys.argv[2], f"{dist.get_rank()}.ckpt"))
"""
LIGHTNING = """\
import sys
import lightning, torch
from lightning.pytorch.callbacks import ModelCheckpoint
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.line = torch.nn.Linear(1, 1)
    def training_step(self, batch):
        return self.line(batch).sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
saver = ModelCheckpoint(sys.argv[2], save_on_exception=True, save_last=True)
trainer = lightning.Trainer(max_epochs=1, logger=False, callbacks=[saver])
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(10**5, 1)), ckpt_path="last")
"""


class Training:
    """A job whose script imports `steered`, and whose files the test can see."""

    def __init__(self, client, user, folder, name):
        self._client, self._user, self.name = client, user, name
        self._steering, self.output = folder / name, folder / name / "output"
        self.output.mkdir(parents=True)
        self._code = user.folder / name
        self._code.mkdir()
        shutil.copy(Path(__file__).with_name("steered.py"), self._code)
        (self._steering / "slow").touch()

    def submit(self, launcher, script, *arguments, **fields):
        (self._code / "train.py").write_text(f"import steered\n{script}")
        env = {"STEERING": str(self._steering), "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
        env |= NO_TRANSFORMERS if "import lightning" in script else {}
        command = [launcher, "train.py", "--output", str(self.output), *arguments]
        fields = {"replicas": 2, "stop_grace": "2m", "plugins": ["pytorch"], **fields}
        self._client.submit(gpujob.job(command, name=self.name, code=self._code, env=env, **fields))

    @property
    def status(self):
        return self._user.job(self.name).get("status", {})

    @property
    def log(self):
        return self._user.gpujob("logs", self.name).stdout

    def steps(self, attempt):
        """How many each rank has made in it."""
        return [file.stat().st_size for file in sorted(self._steering.glob(f"steps-{attempt}-*"))]

    def was_warm(self, attempt):
        """Whether both ranks found Transformers imported as they began."""
        return len(list(self._steering.glob(f"warm-{attempt}-*"))) == 2

    def until(self, condition):
        while not condition():
            assert self.status.get("phase") not in ("Failed", "Succeeded"), self.log
            time.sleep(0.3)

    def until_it_trains(self, attempt, steps=3):
        self.until(lambda: max(self.steps(attempt), default=0) >= steps)

    def crash(self, rank):
        (self._steering / f"crash-{rank}").touch()

    def hurry(self):
        (self._steering / "slow").unlink()

    def suspend(self):
        """Returns once every rank has ended."""
        self._client.suspend(self.name)
        self.until(lambda: self.status["phase"] == "Aborted" and not self.running_pods())

    def evict(self):
        """Returns once the next attempt is to begin, by when every rank has ended."""
        pod = f"{self.name}-worker-1"
        path = f"/api/v1/namespaces/{self._user.namespace}/pods/{pod}/eviction"
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        self._user.cluster.call("POST", path, eviction)
        self.until(lambda: (self.status["attempt"], self.status["phase"]) == (1, "Running"))

    def set_stall_timeout(self, text):
        change = json.dumps({"spec": {"stallTimeout": text}})
        self._user.kubectl("patch", "gj", self.name, "--type=merge", "-p", change)

    def running_pods(self):
        """Their UIDs."""
        path = f"/api/v1/namespaces/{self._user.namespace}/pods"
        pods = self._user.cluster.call("GET", f"{path}?labelSelector=gpucloud.dev/job={self.name}")
        return [p["metadata"]["uid"] for p in pods["items"] if p["status"]["phase"] == "Running"]


@pytest.fixture
def training(client, user, local_cluster, tmp_path):
    return lambda name="job": Training(client, user, local_cluster.workdir / tmp_path.name, name)


def example(name):
    return (EXAMPLES / name / "train.py").read_text()


def steps_in_checkpoints(folder):
    import torch

    return {torch.load(file, weights_only=False)["global_step"] for file in folder.glob("*.ckpt")}


def whole_checkpoints(folder):
    """The steps of Trainer's checkpoints, which must all have every file."""
    needed = {"model.safetensors", "optimizer.pt", "scheduler.pt", "trainer_state.json"}
    needed |= {"rng_state_0.pth", "rng_state_1.pth"}
    steps = []
    for checkpoint in folder.iterdir():
        names = {file.name for file in checkpoint.iterdir()}
        assert (needed - names, "checkpoint-is-incomplete.txt" in names) == (set(), False)
        steps.append(json.loads((checkpoint / "trainer_state.json").read_text())["global_step"])
    return sorted(steps)


def stop_and_count(job, stop):
    """The steps that were made until the stop, which must be the same in every rank."""
    job.until_it_trains(0)
    getattr(job, stop)()
    (steps,) = set(job.steps(0))
    assert job.status.get("retryCount", 0) == 0
    return steps


# An eviction reaches one pod first, and in place the others hear of it from the controller. That is
# the harder way to stop. tests/e2e/test_hangs_and_stops.py suspends torchrun in new pods.
def test_plain_pytorch_saves_its_last_step(training):
    (recipe,) = (block for block in code_blocks("recovery.md", "python") if "SIGUSR1" in block)
    job = training()
    script = PYTORCH + recipe
    job.submit("torchrun", script, stop_signal="USR1", restart_in_place=True)
    steps = stop_and_count(job, "evict")
    assert steps_in_checkpoints(job.output) == {steps}


def test_lightning_saves_its_last_step_under_torchrun(training, client):
    job = training()
    job.submit("torchrun", LIGHTNING, restart_in_place=True)
    steps = stop_and_count(job, "evict")
    assert steps_in_checkpoints(job.output) == {steps}
    (progress,) = client.progress(job.name)  # From its rich bar, which has no terminal here.
    assert (progress.epoch, progress.total, progress.step > 0) == (0, 10**5 // 2, True)


@pytest.mark.parametrize(
    ("in_place", "stop"), [(False, "suspend"), (True, "evict")], ids=["new pods", "in place"]
)
def test_the_lightning_example_saves_its_last_step_under_its_own_launcher(training, in_place, stop):
    job = training()
    job.submit("python", example("lightning"), "--epochs=999", gpus=2, restart_in_place=in_place)
    steps = stop_and_count(job, stop)
    assert (len(job.steps(0)), steps_in_checkpoints(job.output)) == (4, {steps})


def test_trainer_saves_its_last_step_when_one_of_its_pods_is_evicted(training, tiny_model):
    job = training()
    job.submit("torchrun", example("huggingface"), "--model", tiny_model, "--steps=100000")
    steps = stop_and_count(job, "evict")
    assert whole_checkpoints(job.output) == [steps]


@pytest.mark.timeout(600 + 300 * ROUNDS)
def test_trainer_crashed_and_suspended_ends_with_an_undisturbed_runs_weights(
    training, client, tiny_model
):
    """GPUJOB_ROUNDS says how often."""
    arguments = example("huggingface"), "--model", tiny_model, f"--steps={100 * (ROUNDS + 1)}"
    job, undisturbed = training(), training("undisturbed")
    undisturbed.hurry()
    undisturbed.submit("python", *arguments)
    fields = {"restart_in_place": True, "preload": ["torch", "transformers.trainer"]}
    job.submit("torchrun", *arguments, setup="echo ready > ready", max_retry=ROUNDS, **fields)
    for attempt in range(0, 2 * ROUNDS, 2):
        job.until_it_trains(attempt)
        pods = job.running_pods()
        job.crash(attempt // 2 % 2)  # In turns, or the one node would come under suspicion.
        job.until_it_trains(attempt + 1)
        assert set(job.running_pods()) & set(pods), job.status
        assert job.was_warm(attempt + 1), job.log
        resumed = re.findall(r"resuming from checkpoint-(\d+)", job.log)
        job.suspend()
        (steps,) = set(job.steps(attempt + 1))
        start = int(resumed[-1]) if resumed else 0
        assert whole_checkpoints(job.output)[-1] == start + steps
        print(f"round {attempt // 2 + 1}: steps {start} to {start + steps}", flush=True)
        client.resume(job.name)
    job.hurry()
    sums = []
    for each in (job, undisturbed):
        client.wait(each.name)
        sums += re.findall(r"the weights sum to (\S+)", each.log)
    assert sums == sums[:1] * 4
    last = f"checkpoint-{100 * (ROUNDS + 1)}/model.safetensors"
    assert (job.output / last).read_bytes() == (undisturbed.output / last).read_bytes()


def test_a_lightning_job_that_logs_nothing_lives_until_it_hangs(training, user):
    hang = "        if self.global_step > 80: __import__('time').sleep(1e6)\n"
    script = LIGHTNING.replace("        return self.line", f"{hang}        return self.line")
    script = script.replace("logger=False", "logger=False, enable_progress_bar=False")
    job = training()
    job.submit("python", script, replicas=1, stall_timeout="1h", max_retry=0)
    job.until_it_trains(0)
    job.set_stall_timeout("3s")
    (failure,) = user.status(phase="Failed")["failures"]
    assert (failure["reason"], failure["hang"]["at"]["function"]) == ("Stalled", "training_step")
    assert job.steps(0)[0] > 80
