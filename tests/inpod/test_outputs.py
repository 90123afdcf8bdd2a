"""The kept working folder, as the bootstrap makes it. Here each pod is a plain process."""

import io
import os
import shutil
import signal
import subprocess
import sys
import tarfile

import pytest

from gpujob.inpod.launch import Launch
from tests.inpod.pods import BOOTSTRAP

TOOLS = """cat cmp cp date dirname find grep gzip id ln ls mkdir mv readlink rm rmdir sleep tar
touch xargs"""
SENT = {
    "train.sh": "",
    "lib/paths.py": "",
    "data/a b.txt": "sent\n",
    "model.pt": "sent\n",
    "-\\\n*": "",
}


class Run:
    """One run's folder, and pods that use it."""

    def __init__(self, top, tools):
        self.top, self.tools, self.pods = top, tools, 0
        self.files = top / "run/files"
        self.files.mkdir(parents=True)

    def start(self, script, attempt=0, sent=SENT, index=0, **steps):
        self.pods += 1
        pod = self.top / f"pod {self.pods}"
        for folder in "parts", "state", "code", "scratch":
            (pod / folder).mkdir(parents=True)
        (pod / "outputs").symlink_to(self.files)
        with tarfile.open(pod / "parts/00", "w:gz") as archive:
            for name, text in sent.items():
                (member := tarfile.TarInfo(name)).size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
        folders = {"code": "code", "start_in": "code", "code_parts": "parts", "state": "state"}
        folders |= {"shared_folder": "outputs", "own_code": "own-code-1", "scratch": "scratch"}
        paths = {field: str(pod / name) for field, name in folders.items()}
        launch = Launch(outputs=str(self.top / "run"), outputs_claim="disk", **paths, **steps)
        env = {"PATH": str(self.tools), "GPUJOB_TASK": "t", "GPUJOB_INDEX": str(index)}
        env |= {"GPUJOB_ATTEMPT": str(attempt), "GPUJOB_CODE": paths["code"], "HOME": str(pod)}
        command = script if isinstance(script, list) else ["sh", "-ec", script]
        return subprocess.Popen(
            ["sh", BOOTSTRAP.with_suffix(".sh"), *command],
            env=env | launch.variables(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def pod(self, script, attempt=0, code=0, **more):
        """What one pod printed. It is then deleted, with all its own files."""
        process = self.start(script, attempt, **more)
        said, _ = process.communicate()
        assert process.returncode == code, said
        shutil.rmtree(self.top / f"pod {self.pods}")
        return said

    def kept(self, name):
        assert not (self.files / name).is_symlink()
        return (self.files / name).read_text()


def tools_of(shell, folder):
    """A PATH with that shell and the small tools, but with no Python."""
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    folder.mkdir()
    for tool in "sh", *TOOLS.split():
        (folder / tool).symlink_to(
            shutil.which(shell if shell == "busybox" or tool == "sh" else tool)
        )
    return folder


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path, tools_of("dash", tmp_path / "bin"))


@pytest.mark.parametrize("shell", ["dash", "bash", "busybox"])
def test_what_is_written_stays_and_what_was_sent_starts_anew(tmp_path, shell):
    run = Run(tmp_path, tools_of(shell, tmp_path / "bin"))
    setup = "echo set up >> 'data/a b.txt'; mkdir -p out .venv/bin; touch .venv/pyvenv.cfg"
    setup += "; ln -s made later"
    first = """
    mkdir made; echo 0 > later/new; test -f made/new
    echo 1 > new; echo 2 > data/new; echo 3 > out/new; echo 4 > .venv/bin/own
    cp -R data out/data; echo trained > model.pt; echo spoilt >> 'data/a b.txt'; rm train.sh; exit 3
    """
    assert run.pod(first, setup=setup, code=3) == ""
    assert [run.kept(name) for name in ("new", "data/new", "out/new")] == ["1\n", "2\n", "3\n"]
    assert run.kept("model.pt") == "trained\n"
    assert run.kept("out/data/a b.txt").startswith("sent\n")

    said = run.pod("cat new model.pt 'data/a b.txt'; ls train.sh .venv/bin/", 1, setup=setup)
    assert said.splitlines()[2:] == ["1", "sent", "sent", "set up", "train.sh", "", ".venv/bin/:"]
    assert "model.pt starts as it was sent" in said
    assert run.kept(".gpujob-replaced/model.pt.before-attempt-1") == "trained\n"


@pytest.mark.parametrize("is_supervised", [False, True])
def test_a_pod_that_is_killed_loses_no_checkpoint_wherever_its_script_put_it(run, is_supervised):
    script = """
import os, pathlib, shutil, installed
places = [pathlib.Path(path).resolve().parent for path in (__file__, installed.__file__)]
places += [pathlib.Path(os.environ["GPUJOB_CODE"]), pathlib.Path("data")]
for number, place in enumerate(places):
    saved = place / f"saved-{number}"
    print(saved.exists() and (saved / "step").read_text())
    shutil.rmtree(saved, ignore_errors=True)
    os.mkdir("draft")
    pathlib.Path("draft/step").write_text(os.environ["GPUJOB_ATTEMPT"])
    os.replace("draft", saved)
os.kill(os.getppid(), 9)
"""
    sent = SENT | {"src/installed.py": "", "bin/train.py": script}
    setup = 'export PYTHONPATH="$(pwd -P)/src"'  # As an editable install records the folder.
    steps = {"sent": sent, "setup": setup, "is_supervised": is_supervised, "code": -9}
    said = [run.pod([sys.executable, "-u", "bin/train.py"], n, **steps).split() for n in range(3)]
    assert said == [["False"] * 4, ["0"] * 4, ["1"] * 4]


@pytest.mark.parametrize("shell", ["dash", "busybox"])
def test_what_is_written_in_a_data_set_that_setup_made_is_kept(tmp_path, shell):
    run = Run(tmp_path, tools_of(shell, tmp_path / "bin"))
    setup = "mkdir images; i=0; while [ $((i += 1)) -lt 1002 ]; do echo set up > images/$i; done"
    run.pod("mkdir images/out; echo 1 > images/out/step; echo 1 > images/7", setup=setup)
    assert sorted(path.name for path in (run.files / "images").iterdir()) == ["7", "out"]
    go_on = "cat images/7 images/8 images/out/step"
    assert run.pod(go_on, index=1, setup=setup) == "set up\nset up\n1\n"
    said = run.pod(f"{go_on}; echo 2 > images/out/step", 1, index=1, setup=setup)
    assert said == "set up\nset up\n1\n"
    assert run.kept("images/out/step") == "2\n"
    assert not (run.files / ".gpujob-changed").exists()


def test_a_folder_that_another_pod_deletes_at_the_end_fails_no_job(run):
    find = (run.tools / "find").readlink()
    (run.tools / "find").unlink()
    # This is how `find` ends when a folder has gone between listing and entering it.
    (run.tools / "find").write_text(f'#!/bin/sh\n{find} "$@" && [ ! -e gone ]\n')
    (run.tools / "find").chmod(0o755)
    run.pod("touch gone; mv model.pt best.pt")
    assert run.kept("best.pt") == "sent\n"


def test_a_resumed_run_has_the_old_files_and_only_the_new_code(run, tmp_path):
    run.pod("echo 7 > step; touch -d @1000 step", sent={"old.py": "", "old.txt": "", "a.sh": "1"})
    new = Run(tmp_path / "new", run.tools)
    said = new.pod(
        "ls; cat a.sh; echo 8 >> log", sent={"a.sh": "2"}, resume_from=str(tmp_path / "run")
    )
    assert said.split("\n")[1:] == ["a.sh", "step", "2"]
    assert (new.files / "step").stat().st_mtime == 1000
    assert not (run.files / "log").exists()


def test_pods_that_start_together_all_find_the_code_and_one_that_died_holds_up_nobody(run):
    (run.top / "run/locks").mkdir()
    (run.top / "run/locks/attempt-0").symlink_to("t-3")  # The pod that the last one replaces.
    sent = {f"{n}/{n}.{kind}": "x" for n in range(3) for kind in ("py", "txt")}
    pods = [run.start("cat */*", sent=sent, index=index) for index in range(4)]
    assert [pod.communicate()[0] for pod in pods] == ["x" * 6] * 4


def test_a_pod_that_begins_after_another_has_ended_still_finds_the_sent_files(run):
    run.pod("echo trained > model.pt")
    assert run.pod("cat model.pt; echo other >> model.pt", index=1) == "sent\n"
    assert run.kept("model.pt") == "trained\n"
    assert not (run.files / ".gpujob-changed").exists()


def test_a_pod_that_begins_while_another_ends_still_finds_the_sent_files(run):
    # This `find` holds the first pod, just before it publishes, until the second one has begun.
    (run.tools / "find").unlink()
    (run.tools / "find").write_text(f"""#!/bin/sh
    case $GPUJOB_INDEX$* in 0*publish_files*) ;; *) exec {shutil.which("find")} "$@" ;; esac
    touch '{run.top}/held'
    until [ -e '{run.top}/run/locks/running-0.begun/t-1' ]; do sleep 0.02; done
    sleep 0.3; {shutil.which("find")} "$@"; touch '{run.top}/published'
    """)
    (run.tools / "find").chmod(0o755)
    first = run.start("echo trained > model.pt")
    wait = f"until [ -e '{run.top}/{{}}' ]; do sleep 0.02; done"
    subprocess.run(["sh", "-c", wait.format("held")], check=True)
    second = run.start(wait.format("published") + "; cat model.pt", index=1)
    assert (second.communicate()[0], first.communicate()[0]) == ("sent\n", "")
    assert run.kept("model.pt") == "trained\n"


def test_a_jobs_only_pod_finds_the_sent_files_anew_when_it_is_replaced(run):
    run.pod("echo trained > draft; mv draft model.pt; rm train.sh")
    assert run.pod("cat train.sh model.pt").endswith("\nsent\n")


def test_without_python_the_command_gets_signals_and_what_it_saves_then_is_kept(run):
    pod = run.start(
        "trap 'echo saved > model.pt; exit 5' TERM; echo up; while :; do sleep 0.05; done"
    )
    assert pod.stdout.readline() == "up\n"
    pod.send_signal(signal.SIGTERM)
    pod.communicate()
    assert (pod.returncode, run.kept("model.pt")) == (5, "saved\n")


@pytest.mark.parametrize("shell", ["dash", "bash", "busybox"])
def test_a_signal_in_the_commands_first_moment_reaches_it(tmp_path, shell):
    run = Run(tmp_path, tools_of(shell, tmp_path / "bin"))
    run.pod("trap 'exit 5' TERM; kill $PPID; sleep 30 >&- 2>&- & wait", code=5)


@pytest.mark.parametrize("shell", ["dash", "bash"])
def test_ctrl_c_reaches_the_command(tmp_path, shell):
    tools = tools_of(shell, tmp_path / "bin")
    (tools / "env").symlink_to(shutil.which("env"))
    Run(tmp_path, tools).pod(
        "trap 'exit 5' INT; kill -s INT $PPID; sleep 30 >&- 2>&- & wait", code=5
    )


def test_without_python_the_users_variables_keep_their_values(run):
    said = run.pod("echo $run $code $state $pod", setup="export run=1 code=2 state=3 pod=4")
    assert said == "1 2 3 4\n"


def test_a_claim_that_cannot_be_written_is_named(run):
    (run.top / "run/locks").touch()
    said = run.pod("echo began", code=1).splitlines()
    assert said[-2:] == [
        f"gpujob: user {os.getuid()} cannot write to the claim disk",
        "gpujob: failed_step=outputs",
    ]
