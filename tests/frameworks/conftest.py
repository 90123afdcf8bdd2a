"""Runs an example as a user would, but with no way out to any network."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from gpujob.local.programs import ensure_programs

EXAMPLES = Path(__file__).parents[2] / "examples"
GPUJOB = Path(sys.executable).with_name("gpujob")
RESULT = re.compile(r"rank (\d+) of (\d+) on ([-\w]+)\S*: sum (\d+)")


@dataclass
class Example:
    """A copy of an example. A test may change `spec` before it runs."""

    folder: Path
    document: dict

    @property
    def spec(self):
        return self.document["spec"]

    def run(self, **env):
        """Return the pod of each rank, having checked that every rank got the right sum."""
        (self.folder / "job.yaml").write_text(yaml.safe_dump(self.document))
        # Ray asks cloud metadata servers where it is, even with its usage statistics off.
        offline = [ensure_programs().path("bwrap"), "--dev-bind", "/", "/", "--unshare-net"]
        result = subprocess.run(
            [*offline, "--die-with-parent", GPUJOB, "run", "--local", "-f", "job.yaml"],
            cwd=self.folder,
            env=os.environ | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=200,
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
def example(tmp_path):
    def copy(name):
        folder = shutil.copytree(EXAMPLES / name, tmp_path / name)
        return Example(folder, yaml.safe_load((folder / "job.yaml").read_text()))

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
