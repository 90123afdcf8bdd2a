"""A researcher's day, with Hugging Face's Trainer, on a cluster that cannot see their folder."""

import re
import shlex
import subprocess
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.frameworks.conftest import EXAMPLES, GPUJOB
from tests.support.commands import environment, eventually

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(900)]

TOKEN = "not-a-real-token-7f3a"
# The server stands in for TensorBoard.
SETUP = """\
pip install -q --no-index --no-deps -r requirements.txt
python -m http.server 6006 > /dev/null 2>&1 &"""
SETTINGS = """\
[tool.gpujob]
image = "example/torch:2"
env = { HF_HUB_OFFLINE = "1", OMP_NUM_THREADS = "1" }
"""
# So that the job is still there for the questions, however quickly it has trained.
LINGER = """
import time
while not Path("enough").exists():
    time.sleep(0.1)
"""
EVAL = """\
import json, os
state = os.environ["GPUJOB_INPUTS"] + "/train/outputs/checkpoint-8/trainer_state.json"
print("evaluating step", json.load(open(state))["global_step"])
"""


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "train.py").write_text((EXAMPLES / "huggingface" / "train.py").read_text() + LINGER)
    (folder / "requirements.txt").write_text("accelerate\ntransformers\n")
    (folder / "pyproject.toml").write_text(SETTINGS)
    (folder / "eval.py").write_text(EVAL)
    return folder


@pytest.fixture
def gpujob(user, project, programs, tmp_path):
    """Runs a command line in a folder that is empty for every other process."""
    (laptop := tmp_path / "laptop").mkdir()
    apart = [programs.path("bwrap"), "--dev-bind", "/", "/", "--bind", project, laptop]

    def run(line):
        result = subprocess.run(
            [*apart, "--chdir", laptop, "--die-with-parent", GPUJOB, *shlex.split(line)],
            env=environment(user.kubeconfig) | {"HF_TOKEN": TOKEN},
            capture_output=True,
            text=True,
        )
        print("$ gpujob", line, "\n", result.stdout, result.stderr)
        assert result.returncode == 0
        return result.stdout

    return run


def fetched(url):
    try:
        return build_opener(ProxyHandler({})).open(url, timeout=60).read().decode()
    except OSError:
        return None


def test_a_trainer_is_run_inspected_evaluated_resumed_and_downloaded(
    gpujob, user, project, tiny_model
):
    train = f"torchrun train.py --model {shlex.quote(tiny_model)}"
    gpujob(
        f"run -d --code . --setup '{SETUP}' --secret-env HF_TOKEN --replicas 2 --plugin pytorch "
        "--restart-in-place --max-retry 20 --stall-timeout 10m --name train "
        f"-- {train} --crash-at 6"
    )
    (project / "train.py").write_text("raise SystemExit('an edit that came too late')")
    gpujob("run -d --name eval --after train --code . -- python eval.py")

    gpujob("wait train --for Running")
    with user.start("port-forward", "train", ":6006") as forward:
        port = re.search(r"127\.0\.0\.1:(\d+)", forward.expect("127.0.0.1:"))[1]
        assert eventually(lambda: fetched(f"http://127.0.0.1:{port}/eval.py")) == EVAL
    assert gpujob("exec train -- printenv HF_TOKEN") == f"{TOKEN}\n"
    eventually(lambda: "the weights sum to" in user.gpujob("logs", "train").stdout)
    assert "train.py" in gpujob("stacks train")
    assert user.job("eval")["status"]["waiting"]["reason"] == "Predecessor"

    gpujob("exec train -- touch enough")
    gpujob("wait train")
    first, second = re.findall(r"the weights sum to (\S+)", gpujob("logs train"))
    assert first == second
    assert "simulated fault at step 6" in gpujob("logs train --attempt 0")
    assert "loss" in gpujob("progress train")
    assert "evaluating step 8" in gpujob("logs -f eval")

    longer = gpujob(f"rerun train --resume --name longer --replicas 1 -- {train} --steps 10")
    assert "resuming from checkpoint-8" in longer
    assert TOKEN not in user.kubectl("get", "gj,pods,events,cm", "-o=json").stdout

    gpujob("delete train eval")
    gpujob("outputs train model")
    assert (project / "model/outputs/checkpoint-8/model.safetensors").stat().st_size
