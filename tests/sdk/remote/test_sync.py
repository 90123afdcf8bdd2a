"""Keeping a dev box's folder in step. The pod's scripts run on this machine, with no cluster."""

import asyncio
import os
import shutil
import subprocess
from importlib.resources import files

import pytest

import gpujob
from gpujob.sdk.define.code.snapshot import pack
from gpujob.sdk.remote import pod_files, shell_session, sync
from tests.sdk.remote.shells import Rank, run_here

SCRIPT = str(files("gpujob.inpod") / "sync.sh")
ODD = [
    "-rf",
    "two  words ",
    "it's $(x) *",
    "line\nbreak",
    "back\\slash",
    "naïve",
    os.fsdecode(b"\xff"),
]


def write(root, entries):
    for name, text in entries.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def tree(root):
    def shown(path):
        return f"-> {path.readlink()}" if path.is_symlink() else path.is_dir() or path.read_text()

    return {str(path.relative_to(root)): shown(path) for path in root.rglob("*")}


def mode(path):
    return path.stat().st_mode & 0o777


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.02)


class Box:
    def __init__(self, folder, env):
        self.home, self.work, self._folder, self._env = (
            folder / "home",
            folder / "work",
            folder,
            env,
        )
        self.job = gpujob.job(["sh"], name="box")

    def start_pod(self, snapshot=None):
        """With no id, the pod has the snapshot that the one before had."""
        if snapshot:
            (self._folder / "parts/00").write_bytes(pack(self.home).archive)
            self._env["GPUJOB_LAUNCH_SYNC_ID"] = snapshot
        return subprocess.check_output(["sh", SCRIPT, "begin"], env=self._env, text=True)

    def joined(self):
        return sync.keep_in_step(None, self.job, self.home)

    async def rejoin(self):
        async with self.joined() as joined:
            return joined.conflicts


@pytest.fixture(params=["coreutils", "busybox"])
def box(request, tmp_path, monkeypatch):
    for name in "home", "work", "parts", "run":
        (tmp_path / name).mkdir()
    (tmp_path / "environment.sh").write_text("set up")
    launch = {"SYNCED": "work", "OUTPUTS": "run", "CODE_PARTS": "parts", "STATE": ""}
    for name, path in (launch | {"SYNC_SCRIPT": SCRIPT}).items():
        monkeypatch.setenv(f"GPUJOB_LAUNCH_{name}", str(tmp_path / path))
    is_busybox = request.param == "busybox"
    run_here(monkeypatch, tmp_path, busybox=is_busybox)
    monkeypatch.setattr(shell_session, "run_command", pod_files.run_command)
    monkeypatch.setattr(sync.Sync, "_running_job", lambda self: asyncio.sleep(0, self._job))
    monkeypatch.setattr(sync, "find_rank", lambda *_: asyncio.sleep(0, Rank))
    monkeypatch.setattr(sync, "_PAUSE_SECONDS", 600)  # So that only an event can send a file.
    return Box(tmp_path, dict(os.environ) | ({"PATH": str(tmp_path / "bin")} if is_busybox else {}))


async def test_saved_files_arrive_as_a_snapshot_would_have_them(box):
    home, work = box.home, box.work
    write(home, {"a.py": "1", "old/x": "x", "was-file": "f", "was-folder/y": "y", "run.sh": "r"})
    (home / "link").symlink_to("old")
    box.start_pod("first")
    write(work, {"old/__pycache__/x.pyc": ""})
    async with box.joined():
        write(home, {".a.py.tmp": "2", **dict.fromkeys(ODD, "odd")})
        (home / ".a.py.tmp").replace(home / "a.py")
        (home / "old").rename(home / "new")
        (home / "link").unlink()
        (home / "link").symlink_to("new")
        (home / "was-file").unlink()
        shutil.rmtree(home / "was-folder")
        write(home, {"was-file/z": "z", "was-folder": "f"})
        (home / "run.sh").chmod(0o750)
        (home / "empty").mkdir()
    assert tree(work) == tree(home)
    assert mode(work / "run.sh") == 0o750

    async with box.joined():
        write(home, {"made/later/b.py": "1"})
        await until((work / "made/later/b.py").exists)
        write(home, {"made/later/b.py": "2"})
        await until(lambda: (work / "made/later/b.py").read_text() == "2")
        for name in ODD:
            (home / name).unlink()
    assert tree(work) == tree(home)


async def test_what_stays_home_is_judged_anew_at_each_save(box, caplog):
    home, work = box.home, box.work
    write(home, {"a.py": "", "notes": "plain", "data.bin": "d", "vars": "A=1"})
    box.job = gpujob.job(["sh"], name="box", env_file=home / "vars")
    (home / "vars").unlink()
    box.start_pod("first")
    async with box.joined():
        write(
            home, {".env": "A=1", "vars": "A=2", "notes": "hf_" + "aB" * 17, ".gitignore": "*.bin"}
        )
        copies = ".prod.env.swp", ".netrc.swo", ".vars.swp", "vars~", "kaggle.json___jb_tmp___"
        write(home, dict.fromkeys(copies, "A=1"))
        await until(lambda: {path.name for path in work.iterdir()} == {"a.py", ".gitignore"})
        write(home, {".gpujobignore": "!.env\n!data.bin"})
    assert tree(work).keys() == {"a.py", ".gitignore", ".gpujobignore", ".env", "data.bin"}
    assert "hold credentials and are not sent" in caplog.text


async def test_what_was_changed_in_the_pod_is_never_overwritten_or_deleted(box, caplog, tmp_path):
    home, work = box.home, box.work
    write(
        home, dict.fromkeys(["both", "pods", "gone/edited", "gone/plain", "moved/f", "mode"], "1")
    )
    box.start_pod("first")
    shutil.move(work / "moved", tmp_path / "elsewhere")
    (work / "moved").symlink_to(tmp_path / "elsewhere")
    write(work, dict.fromkeys(["both", "pods", "gone/edited", "new-in-both"], "pod"))
    (work / "mode").chmod(0o755)
    write(home, dict.fromkeys(["both", "new-in-both", "moved/f", "mode"], "2"))
    shutil.rmtree(home / "gone")
    expected = tree(work) | {"mode": "2"}
    del expected["gone/plain"]

    assert await box.rejoin() == ("both", "moved/f", "new-in-both")
    assert "not overwritten: both, moved/f and new-in-both." in caplog.text
    assert "not deleted there: gone/edited" in caplog.text
    assert (tree(work), mode(work / "mode")) == (expected, 0o755)
    for snapshot in None, "second":
        box.start_pod(snapshot)
        assert await box.rejoin() == ("both", "moved/f", "new-in-both")
        assert (tree(work), tree(tmp_path / "elsewhere")) == (expected, {"f": "1"})

    async with box.joined() as joined:
        (work / "both").unlink()
        write(home, {"new-in-both": "pod"})
    assert (joined.conflicts, (work / "both").read_text()) == (("moved/f",), "2")


async def test_a_new_pod_merges_a_new_snapshot_and_no_old_one(box):
    home, work = box.home, box.work
    write(home, {"needs.txt": "1", "d/gone": "", "d/edited": "", "run.sh": "", "dropped": ""})
    box.start_pod("first")
    write(home, {"needs.txt": "2"})
    await box.rejoin()
    box.start_pod()
    assert (work / "needs.txt").read_text() == "2"

    write(work, {"d/edited": "pod"})
    (work / "dropped").unlink()
    write(home, {"needs.txt": "3"})
    shutil.rmtree(home / "d")
    (home / "run.sh").chmod(0o755)
    assert "d/edited was changed in the pod" in box.start_pod("second")
    assert tree(work) == {"needs.txt": "3", "run.sh": "", "d": True, "d/edited": "pod"}
    assert mode(work / "run.sh") == 0o755


async def test_a_box_that_was_taken_over_gets_nothing(box, monkeypatch):
    taken = gpujob.job(["sh"], name="box", dev={"folder": "/other"})
    monkeypatch.setattr(sync.Sync, "_running_job", lambda _: asyncio.sleep(0, taken))
    with pytest.raises(gpujob.JobError, match="taken over for the folder /other"):
        await box.rejoin()


async def test_half_an_archive_places_nothing(box):
    write(box.home, {"a": "1"})
    box.start_pod("first")
    write(box.home, {"a": "2", "b": os.urandom(100_000).hex()})
    async with shell_session.open_shell(None, "", Rank) as shell:
        with pytest.raises(shell_session.ScriptFailed):
            await sync._step(shell, "write", data=pack(box.home).archive[:-5000])
    assert tree(box.work) == {"a": "1"}
