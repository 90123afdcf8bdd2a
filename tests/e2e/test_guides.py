"""The manual's commands: all meet the parser, and those of the first guides are run."""

import re
import shlex
import subprocess

import click
import pytest

from gpujob.cli import main
from tests.support.commands import PATIENCE, REPOSITORY, code_blocks, environment

PAGES = ["../README.md", *sorted(page.name for page in (REPOSITORY / "docs").glob("*.md"))]

# The guides' jobs with no PyTorch and no download. tests/frameworks runs the day under torchrun.
SMALLER = {
    "--replicas 2 --gpus 1": "--gpus 1",
    "torchrun": "python",
    "pip install -q tqdm": "true",
    "tqdm --version; ": "",
    "--restart-in-place": "--restart-in-place --preload json",
    "LR=1e-2,1e-3,1e-4": "LR=1e-2,1e-3",
}
TRAIN = """\
import os, sys
print("step 1/2 loss=0.5", *sys.argv[1:])
if "--crash-at" in sys.argv and os.environ["GPUJOB_ATTEMPT"] == "0":
    raise RuntimeError("simulated fault")
open("model.pt", "w").close()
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
    assert "[worker-1] rank 1 of 2" in reader.type(manifest)

    reader.write("train.py", TRAIN)
    for guide in daily_loop, sweeps, functions, remote, recovery:
        guide(reader)

    reader.type(finish)
    assert not list((reader.folder.parent / "tmp").glob("gpujob-local-*"))


def daily_loop(reader):
    submit, follow, rerun, extras, short, clean_up = code_blocks("daily-loop.md", "sh")
    assert "step 1/2" in reader.type(submit + follow)
    assert "--steps 1000" in reader.type(rerun + "gpujob logs -f longer")
    assert "7 characters" in reader.type(extras)
    reader.write("pyproject.toml", *code_blocks("daily-loop.md", "toml"))
    assert "gpujob.gpucloud.dev/short deleted" in reader.type(short + clean_up)


def sweeps(reader):
    printed = reader.type("".join(code_blocks("sweeps.md", "sh")))
    assert "lr-1/model.pt" in printed
    assert re.search(r"^lr-1 +1e-3 +Succeeded .* 0\.5", printed, re.MULTILINE)


def functions(reader):
    reader.write("function.py", *code_blocks("functions.md", "python"))
    assert [reader.type("python function.py")] == code_blocks("functions.md", "text")


def remote(reader):
    """All but the commands that need a terminal or wait for Ctrl-C."""
    start, run, copy, clean_up = code_blocks("remote.md", "sh")
    assert "[worker-1] 1" in reader.type(start + run + copy)
    assert (reader.folder / "back.yaml").read_text() == "lr: 0.1\n"
    assert "worker-1 b'hello\\n'" in reader.python(*code_blocks("remote.md", "python"))
    reader.type(clean_up)


def recovery(reader):
    crash, planned_stop = code_blocks("recovery.md", "sh")
    assert "RuntimeError: simulated fault" in reader.type(crash)
    assert "loss=0.5" in reader.type(planned_stop)
