"""`restart --code` and `--hold-on-failure` on the local cluster, with real supervisors."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.support.commands import User, eventually

# Each rank says what it finds, and then waits for the others, so that none is cut short.
TRAIN = """
import glob, json, os, pathlib, sys, time
import mine
seen = [mine.WORD, open("data/note.txt").read(), os.environ["MADE"], sys.argv[2:]]
seen += [os.path.exists("old"), "decimal" in sys.modules, open("made.txt").read()]
out = pathlib.Path(sys.argv[1], os.environ["GPUJOB_ATTEMPT"])
out.mkdir(exist_ok=True)
(draft := out / f".{os.environ['GPUJOB_INDEX']}").write_text(json.dumps(seen))
draft.rename(out / os.environ["GPUJOB_INDEX"])
while len(glob.glob(f"{out}/*")) < 2:
    time.sleep(0.02)
"""
TYPO = "os.environ['GPUJOB_INDEX'] == '0' or prnt()\ntime.sleep(600)\n"
SETUP = "grep -v bad requirements.txt; export MADE=$(cat requirements.txt); echo $MADE > made.txt"
SETUP += "; [ $MADE != daemon ] || (sleep 600 > /dev/null 2>&1 &)"
# A client that dies when it has stored the snapshot, with no chance to clean up.
DIES = """
import os, sys, gpujob
from gpujob.sdk.jobs.editing import Editor
Editor.apply = lambda *_: os._exit(9)
gpujob.Client(kubeconfig=sys.argv[1], namespace=sys.argv[2]).restart("job", code=sys.argv[3])
"""


class Project:
    def __init__(self, user, folder, out):
        self.user, self.folder, self.out = user, folder, out
        out.mkdir()

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def run(self, *flags):
        flags += "-d", "--name=job", "--image=example/image:1", "--replicas=2", f"--setup={SETUP}"
        command = "--", "python", "train.py", str(self.out)
        result = self.user.gpujob("run", *flags, f"--code={self.folder}", *command)
        assert result.exit_code == 0, result.output

    def restart(self, *words, code=0):
        result = self.user.gpujob("restart", "job", f"--code={self.folder}", *words)
        assert result.exit_code == code, result.output
        return result.stderr

    def seen(self, attempt):
        """What the ranks of an attempt found, which must be the same for both."""
        files = [self.out / str(attempt) / index for index in "01"]
        eventually(lambda: all(file.exists() for file in files))
        first, second = (json.loads(file.read_text()) for file in files)
        assert first == second
        return first

    def listed(self, kind):
        found = self.user.cluster.call("GET", f"/api/v1/namespaces/{self.user.namespace}/{kind}")
        return {item["metadata"]["name"]: item["metadata"]["uid"] for item in found["items"]}


@pytest.fixture
def project(local_cluster, tmp_path):
    with User(local_cluster, tmp_path) as user:
        made = Project(user, tmp_path / "project", local_cluster.workdir / tmp_path.name)
        made.write({"mine.py": "WORD = 'one'", "data/note.txt": "one", "requirements.txt": "1"})
        made.write({"old/module.py": "", "train.py": TRAIN + TYPO})
        yield made
        print(user.job().get("status"), user.gpujob("logs", "job").output[-6000:])


def test_a_typo_is_mended_in_the_same_pods(project):
    user = project.user
    project.write({"train.py": "import old.module\n" + TRAIN + TYPO})
    project.run("--hold-on-failure=1h", "--gpus=1", "--preload=decimal", "--preload=mine")
    user.status(phase="Held")
    assert project.seen(0) == ["one", "one", "1", [], True, True, "1\n"]
    pods = project.listed("pods")
    for command in "why", "list", "describe":
        said = user.gpujob(command, "job").stdout
        assert all(word in said for word in ("prnt", "gpujob restart job --code .")), said
        assert re.search(r"\b5\dm\b", said), said

    (project.folder / "train.py").unlink()
    assert "it runs train.py, which" in project.restart(code=1)

    # The module keeps its size, which bytecode would go by. The snapshot takes two Secrets.
    project.write({"train.py": TRAIN + "time.sleep(600)", "mine.py": "WORD = 'two'"})
    project.write({"data/note.txt": "two", "requirements.txt": "2"})
    (project.folder / "weights").write_bytes(os.urandom(800_000))
    (project.folder / "old/module.py").unlink()
    (project.folder / "old").rmdir()
    assert "requirements.txt changed, and setup has not run again" in project.restart()
    assert project.seen(1) == ["two", "two", "1", [], False, True, "1\n"]

    project.write({"train.py": TRAIN})
    command = "--", "python", "train.py", str(project.out), "$x"
    said = project.restart("--rerun-setup", "--follow", *command)
    assert "job is Succeeded" in said
    assert not any(word in said for word in ("Warning", "prnt")), said
    assert project.seen(2) == ["two", "two", "2", ["$x"], False, True, "2\n"]
    status = user.status(phase="Succeeded")
    assert (status["attempt"], status["retryCount"], project.listed("pods")) == (2, 0, pods)
    assert len({status["snapshot"], *(past["snapshot"] for past in status["attempts"])}) == 3
    assert "gpujob rerun job" in project.restart(code=1)

    # The pods still mount the first snapshot, and nothing needs the second.
    stored = " ".join(project.listed("secrets"))
    assert [past["snapshot"] in stored for past in status["attempts"]] == [True, False]


@pytest.mark.slow
def test_no_attempt_lacks_a_daemon_that_a_later_setup_started(project):
    project.write({"train.py": TRAIN + "time.sleep(600)"})
    project.run("--restart-in-place", "--no-outputs")
    project.seen(0)
    pods = project.listed("pods")
    project.write({"requirements.txt": "daemon"})
    project.restart("--rerun-setup")
    assert (project.seen(1)[2], project.listed("pods")) == ("daemon", pods)
    project.user.gpujob("restart", "job")
    eventually(lambda: not pods.items() & project.listed("pods").items())


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--no-outputs",)], ids=["outputs", "no outputs"])
def test_a_failed_setup_is_held_and_spares_and_new_pods_get_the_new_code(project, flags):
    user = project.user
    project.write({"requirements.txt": "bad", "train.py": TRAIN + "time.sleep(600)"})
    project.run("--hold-on-failure=1h", "--spares=1", "--preload=mine", *flags)
    assert user.status(phase="Held")["failures"][0]["reason"] == "SetupFailed"
    pods = {name: uid for name, uid in project.listed("pods").items() if "spare" not in name}

    project.write({"requirements.txt": "1"})
    words, spec = (user.cluster.kubeconfig, user.namespace, project.folder), user.job()["spec"]
    assert subprocess.run([sys.executable, "-c", DIES, *words], check=False).returncode == 9
    assert user.job()["spec"] == spec
    project.restart()
    assert project.seen(1) == ["one", "one", "1", [], True, False, "1\n"]
    assert pods.items() <= project.listed("pods").items()

    def lose(pod):
        user.cluster.call("DELETE", f"/api/v1/namespaces/{user.namespace}/pods/{pod}")

    eventually(lambda: user.status().get("spares", {}).get("warm"))
    project.write({"mine.py": "WORD = 'two'", "data/note.txt": "two"})
    project.restart()
    assert project.seen(2)[:2] == ["two", "two"]
    user.status(phase="Running", attempt=2)
    lose("job-worker-0")
    assert project.seen(3)[:2] == ["two", "two"]
    assert "spare" in user.status()["assignment"]["moved"][0]["pod"]

    user.gpujob("suspend", "job")
    user.status(phase="Aborted")
    project.write({"mine.py": "WORD = 'new'", "data/note.txt": "new", "train.py": TRAIN})
    assert "gpujob resume" in project.restart()
    user.gpujob("resume", "job")
    assert project.seen(4)[:2] == ["new", "new"]
    user.status(phase="Succeeded")
