"""A copy never replaces a good file by a bad one, whatever changes or is interrupted meanwhile.

The pod's shell scripts run on this machine, under GNU's tools and under BusyBox's, so that a test
can act at a chosen byte. `test_remote.py` copies through a real API server.
"""

import asyncio
import os
import random
from dataclasses import dataclass
from pathlib import Path

import pytest

from gpujob import JobError
from gpujob.sdk.remote import copying
from gpujob.sdk.remote.copying import Copier, CopyRequest
from tests.sdk.remote.shells import Rank, run_here

SIZE = 3_000_000  # More than the pipes between the two ends hold.
GOOD, FIRST, SECOND = (random.Random(seed).randbytes(SIZE) for seed in range(3))


@dataclass
class Ends:
    source: Path
    target: Path
    is_download: bool

    async def copy(self, name="", meanwhile=None, *, every_try=False):
        """`meanwhile` runs once a tenth of a file has been sent."""
        last, tries = 0, 0

        def on_progress(done, _):
            nonlocal last, tries
            if meanwhile and (last <= SIZE // 10 < done) and (every_try or not tries):
                tries += 1
                meanwhile()
            last = done

        ends = f"{self.source}/{name or '.'}", str(self.target / name)
        await Copier(None, "default", Rank(), on_progress).run(
            CopyRequest("job", self.is_download, *ends)
        )

    def found(self):
        files = (path for path in self.target.rglob("*") if not path.is_dir())
        known = {GOOD: "good", FIRST: "first", SECOND: "second"}
        assert not list(self.target.parent.rglob(".gpujob-*"))
        return {
            str(path.relative_to(self.target)): known.get(data := path.read_bytes(), len(data))
            for path in files
        }


@pytest.fixture(
    params=[
        "download",
        "upload",
        pytest.param("download from BusyBox", marks=pytest.mark.slow),
        pytest.param("upload to BusyBox", marks=pytest.mark.slow),
    ]
)
def ends(request, tmp_path, monkeypatch):
    run_here(monkeypatch, tmp_path, busybox="BusyBox" in request.param)
    monkeypatch.setattr(copying, "_PAUSES", (0.01,))
    ends = Ends(tmp_path / "source", tmp_path / "target", request.param.startswith("download"))
    for folder, data in (ends.source, FIRST), (ends.target, GOOD):
        folder.mkdir()
        (folder / "ck.pt").write_bytes(data)
    return ends


def overwrite(path, data):
    with path.open("r+b") as file:
        file.write(data)


def replace_by_rename(path, data):
    path.with_name("next").write_bytes(data)
    path.with_name("next").replace(path)


@pytest.mark.parametrize("save", [Path.write_bytes, overwrite, replace_by_rename])
async def test_a_file_that_is_saved_again_meanwhile_arrives_whole(ends, save):
    await ends.copy("ck.pt", lambda: save(ends.source / "ck.pt", SECOND))
    assert ends.found() in ({"ck.pt": "second"}, {"ck.pt": "first"})


@pytest.mark.parametrize("is_begun_before", [False, True])
async def test_a_file_that_is_half_saved_replaces_nothing(ends, is_begun_before):
    with (ends.source / "ck.pt").open("r+b", buffering=0) as file:

        def begin():
            file.truncate(0)
            file.write(SECOND[: SIZE // 2])

        if is_begun_before:
            begin()
        with pytest.raises(JobError, match=r"ck\.pt kept changing or is still being written"):
            await ends.copy("ck.pt", None if is_begun_before else begin)
    assert ends.found() == {"ck.pt": "good"}


async def test_no_shard_is_replaced_unless_all_are(ends):
    for name in "other.pt", "new.pt":
        (ends.source / name).write_bytes(FIRST)
    (ends.target / "other.pt").write_bytes(GOOD)
    with (ends.source / "ck.pt").open("r+b"), pytest.raises(JobError, match="no file was replaced"):
        await ends.copy()
    assert ends.found() == {"ck.pt": "good", "other.pt": "good", "new.pt": "first"}
    await ends.copy()
    assert set(ends.found().values()) == {"first"}


@pytest.mark.parametrize(
    ("mode", "older"),
    [("r+b", FIRST[:100]), ("ab", b"another run's"), ("r+b", None)],
    ids=["its beginning", "another log", "nothing"],
)
async def test_a_file_that_only_grows_is_copied(ends, mode, older):
    (ends.target / "ck.pt").unlink()
    if older:
        (ends.target / "ck.pt").write_bytes(older)
    with (ends.source / "ck.pt").open(mode, buffering=0) as log:
        log.seek(SIZE)
        await ends.copy("ck.pt", lambda: log.write(b"more"), every_try=True)
    assert ends.found() == {"ck.pt": "first"}


@pytest.mark.parametrize("name", ["ck.pt", ""])
@pytest.mark.parametrize("how", ["cancelled", "cut off"])
async def test_an_interrupted_copy_changes_nothing_and_leaves_nothing(ends, name, how):
    def interrupt():
        if how == "cut off":
            raise ConnectionResetError
        task.cancel()

    (ends.source / "a small file").write_bytes(b"new")
    task = asyncio.create_task(ends.copy(name, interrupt))
    with pytest.raises(asyncio.CancelledError if how == "cancelled" else JobError):
        await task
    assert ends.found() == {"ck.pt": "good"}


async def test_a_file_in_a_folders_place_stops_the_copy_before_anything_moves(ends):
    (ends.source / "logs").mkdir()
    (ends.target / "logs").write_bytes(GOOD)
    with pytest.raises(JobError, match=r"logs(: Not a directory| is not a folder)"):
        await ends.copy()
    assert ends.found() == {"ck.pt": "good", "logs": "good"}


async def test_folders_are_merged_whatever_their_files_are_called(ends):
    names = [".hidden", "..dots", "a\nb|c", "*", "-rf", "sub/deep/x", os.fsdecode(b"\xff")]
    for folder, data in (ends.source, b"new"), (ends.target, b"older"):
        (folder / "sub/deep").mkdir(parents=True)
        for name in names:
            (folder / name).write_bytes(data)
    (ends.target / "sub/mine").write_bytes(GOOD)
    await ends.copy()
    assert ends.found() == dict.fromkeys(names, 3) | {"ck.pt": "first", "sub/mine": "good"}


@pytest.mark.parametrize("ends", ["download"], indirect=True)
async def test_a_download_writes_through_no_link_that_was_there(ends, tmp_path, caplog):
    (tmp_path / "precious").write_text("kept")
    (ends.target / "up").symlink_to(tmp_path)
    (ends.source / "up").mkdir()
    (ends.source / "up/precious").write_text("lost")
    await ends.copy()
    assert (tmp_path / "precious").read_text() == "kept"
    assert "left out up/precious" in caplog.text
