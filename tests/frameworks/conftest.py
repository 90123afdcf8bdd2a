"""Runs an example as a user would."""

import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from gpujob.local.programs import ensure_programs
from tests.support.commands import User

EXAMPLES = Path(__file__).parents[2] / "examples"
GPUJOB = Path(sys.executable).with_name("gpujob")
RESULT = re.compile(r"rank (\d+) of (\d+) on ([-\w]+)\S*: sum (\d+)")
# Variables for Lightning's pods. Its metrics import Transformers, which takes a third of a rank's
# start, unless the version that they find is too old. The example's own image has none.
NO_TRANSFORMERS = {"PYTHONPATH": str(Path(__file__).with_name("no_transformers"))}


@dataclass
class Example:
    """A copy of an example. A test may change `spec` before it runs."""

    folder: Path
    document: dict
    user: User

    @property
    def spec(self):
        return self.document["spec"]

    @property
    def containers(self):
        """The short form has a container's fields in its spec."""
        templates = (task["template"]["spec"] for task in self.spec.get("tasks", ()))
        return [template["containers"][0] for template in templates] or [self.spec]

    def run(self, **env):
        """Return the pod of each rank, having checked that every rank got the right sum."""
        for container in self.containers:
            container["workingDir"] = str(self.folder)
        self._set(env)
        return self._run(GPUJOB, "run", "--kubeconfig", self.user.kubeconfig)

    def run_offline(self, **env):
        """As `run`, on a cluster of its own that has no way out to any network."""
        self._set(env)
        offline = [ensure_programs().path("bwrap"), "--dev-bind", "/", "/", "--unshare-net"]
        return self._run(*offline, "--die-with-parent", GPUJOB, "run", "--local")

    def _set(self, env):
        added = [{"name": name, "value": value} for name, value in env.items()]
        for container in self.containers:
            container["env"] = [*container.get("env", ()), *added]

    def _run(self, *command):
        (self.folder / "job.yaml").write_text(yaml.safe_dump(self.document))
        result = subprocess.run(
            [*command, "-f", "job.yaml"],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=500,
        )
        print(result.stdout)
        assert result.returncode == 0
        lines = sorted(RESULT.findall(result.stdout), key=lambda line: int(line[0]))
        size = len(lines)
        assert [(int(rank), int(of), int(total)) for rank, of, _, total in lines] == [
            (rank, size, size * (size + 1) // 2) for rank in range(size)
        ]
        return [pod for _, _, pod, _ in lines]


@pytest.fixture
def example(user, tmp_path):
    def copy(name):
        folder = shutil.copytree(EXAMPLES / name, user.cluster.workdir / tmp_path.name)
        return Example(folder, yaml.safe_load((folder / "job.yaml").read_text()), user)

    return copy


@pytest.fixture(scope="session")
def distilgpt2():
    """Pods share this machine's cache, and so need no network."""
    from huggingface_hub import snapshot_download

    files = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*"]
    snapshot_download("distilbert/distilgpt2", allow_patterns=[*files, "vocab.*", "merges.*"])


@pytest.fixture(scope="session")
def tiny_model(local_cluster):
    """The folder of a GPT-2 that reads single letters. It has dropout, so random states matter."""
    from tokenizers import Tokenizer, models
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast, set_seed

    folder = local_cluster.workdir / "tiny-model"
    letters = Tokenizer(models.BPE({chr(code): code for code in range(128)}, [], unk_token="?"))
    PreTrainedTokenizerFast(tokenizer_object=letters).save_pretrained(folder)
    set_seed(0)
    sizes = {"vocab_size": 128, "n_positions": 32, "n_embd": 32, "n_layer": 1, "n_head": 2}
    GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)).save_pretrained(folder)
    return str(folder)
