"""The manual's commands: all meet the parser, and those of the first guides are run."""

import re
import shlex
import subprocess

import click
import pytest

from gpujob.cli import main
from tests.support.commands import PATIENCE, REPOSITORY, code_blocks, environment, eventually

PAGES = ["../README.md", *sorted(page.name for page in (REPOSITORY / "docs").glob("*.md"))]

# The guides' jobs, for a cluster of 4 counted GPUs. tests/frameworks runs the day under torchrun.
SMALLER = {
    "--replicas 4 --gpus 8": "--replicas 2 --gpus 1",
    "torchrun": "python",
    "pip install -r": "cat",
    "--restart-in-place": "--restart-in-place --preload json",
    "LR=1e-3,3e-4,1e-4": "LR=1e-3,3e-4",
}
TRAIN = """\
import os, sys, time
print("step 1/2 loss=0.5", *sys.argv[1:], os.environ.get("HF_TOKEN", ""))
while os.environ["GPUJOB_NAME"] == "train" and not os.path.exists("/data/done"):
    time.sleep(0.1)
"""
CLAIM = """\
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}
"""


def commands(page):
    """The arguments of each `gpujob` command in a page's shell blocks."""
    text = "".join(code_blocks(page, "sh") + code_blocks(page, "bash")).replace("\\\n", "")
    lines = re.findall(r'^gpujob (.*)|^eval "\$\(gpujob (.*)\)"', text, re.MULTILINE)
    return [shlex.split("".join(line).partition(" > ")[0], comments=True) for line in lines]


def parse(command, arguments):
    context = click.Context(command)
    if isinstance(command, click.Group):
        name, *rest = arguments
        assert name in command.list_commands(context)
        parse(command.get_command(context, name), rest)
    else:
        command.make_context(command.name, arguments)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_every_command_is_understood(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for arguments in commands(page):
        parse(main, arguments)


class Reader:
    """Types a guide's blocks into a shell, in a folder and with a local cluster of their own."""

    def __init__(self, home):
        self.folder = home / "project"
        self.folder.mkdir()
        (home / "tmp").mkdir()
        self.env = environment(home / "no-kubeconfig") | {
            "TMPDIR": str(home / "tmp"),
            "XDG_STATE_HOME": str(home / "state"),
            "HF_TOKEN": "hunter2",
        }

    def write(self, name, text):
        (self.folder / name).write_text(text, encoding="utf-8")

    def type(self, text):
        for large, small in SMALLER.items():
            text = text.replace(large, small)
        return self._run("bash", "-ec", text)

    def python(self, program):
        return self._run("python", "-", stdin=program)

    def _run(self, *command, stdin=""):
        result = subprocess.run(
            command,
            env=self.env,
            cwd=self.folder,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
        return result.stdout


@pytest.fixture
def reader(programs, tmp_path):
    reader = Reader(tmp_path)
    yield reader
    reader.type("gpujob local down")


@pytest.mark.slow
def test_a_newcomer_follows_the_guides_on_one_cluster(reader):
    first_run, keep_up, manifest, finish = code_blocks("getting-started.md", "sh")
    reader.type(first_run.splitlines()[0])  # The script. test_cluster_guide.py runs the rest.
    printed = reader.type(keep_up + "echo $KUBECONFIG")
    assert "[worker-1] rank 1 of 2" in printed
    reader.env["KUBECONFIG"] = printed.splitlines()[-1]
    reader.write("job.yaml", *code_blocks("getting-started.md", "yaml"))
    assert "[worker-3] rank 3 of 4" in reader.type(manifest)

    reader.write("train.py", TRAIN)
    for name in "eval.py", "requirements.txt", "config.yaml":
        reader.write(name, "")
    reader.type(f"kubectl create -f - <<END\n{CLAIM}END")
    submit, follow, rerun, sweep = code_blocks("daily-loop.md", "sh")
    reader.type(submit)
    eventually(lambda: reader.type("gpujob logs train").count("loss=0.5 hunter2") == 2)
    reach_into_the_job(reader)
    reader.type("gpujob exec train -- touch /data/done")
    assert "step 1/2" in reader.type(follow)
    assert "--epochs 9 hunter2" in reader.type(rerun + "gpujob logs -f longer")
    reader.write("pyproject.toml", *code_blocks("daily-loop.md", "toml"))
    assert "--lr 3e-4" in reader.type(sweep + "gpujob wait eval; gpujob logs -f lr-1")
    reader.write("function.py", *code_blocks("daily-loop.md", "python"))
    assert reader.type("python function.py") == "{'loss': 0.9}\n"

    for block in code_blocks("recovery.md", "sh"):
        assert reader.type(block).count("loss=0.5") == 2

    reader.type(finish)
    assert not list((reader.folder.parent / "tmp").glob("gpujob-local-*"))


def reach_into_the_job(reader):
    """All of remote.md but the commands that need a terminal or wait for Ctrl-C."""
    run, _forward, copy = code_blocks("remote.md", "sh")
    _shell, *others = run.splitlines(keepends=True)
    assert "train-worker-1" in reader.type("".join(others))
    reader.type(copy)
    assert (reader.folder / "results" / "config.yaml").exists()
    [program] = code_blocks("remote.md", "python")
    printed = reader.python(f"import gpujob\nclient = gpujob.Client()\n{program}")
    assert "worker-1 b'hello\\n'" in printed
