"""How a pod's copy of the code changes from one snapshot to another."""

import shutil
import sys
from types import SimpleNamespace

import pytest

from gpujob.inpod.launch import Launch
from gpujob.inpod.supervisor.code_folder import CodeFolder, listing_of
from gpujob.inpod.supervisor.hints import Hints
from gpujob.inpod.supervisor.standby import _imports_from
from gpujob.sdk.define.code.snapshot import pack


def write(folder, files):
    """A value that starts with -> makes a link."""
    for name, text in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(text[2:]) if text.startswith("->") else path.write_text(text)


def read(folder):
    return {
        str(path.relative_to(folder)): f"->{path.readlink()}" if link else path.read_text()
        for path in folder.rglob("*")
        if (link := path.is_symlink()) or path.is_file()
    }


@pytest.fixture
def send(tmp_path):
    """Takes the folder `code` to a snapshot of these files."""
    (tmp_path / "code").mkdir()
    listing = {}

    def send(files, mounts=""):
        nonlocal listing
        shutil.rmtree(tmp_path / "project", ignore_errors=True)
        write(tmp_path / "project", files)
        archive = pack(tmp_path / "project").archive
        old, listing = listing, listing_of(archive)
        folder = CodeFolder(Launch(code=str(tmp_path / "code"), code_mounts=mounts))
        return folder.update(old, listing, archive)

    return send


def test_files_folders_and_links_take_each_others_places(send, tmp_path):
    kinds = [{"a": "file"}, {"a/b/c.py": "in a folder"}, {"a": "->same"}]
    for before in kinds:
        for after in kinds:
            send(before | {"same": ""})
            assert "same" not in send(after | {"same": ""})
            assert read(tmp_path / "code") == after | {"same": ""}


def test_what_setup_made_stays_and_a_change_that_is_undone_is_named(send, tmp_path, capfd):
    send({"edited": "1", "lost": "1", "gone/module.py": "", "lib/x.py": "1"})
    made = {"edited": "by setup", "gone/built.so": "", ".venv/x": ""}
    write(tmp_path / "code", made | {"lost": "by setup", "lib/__pycache__/x.pyc": ""})
    send({"edited": "1", "lost": "2", "lib/x.py": "2"})
    assert read(tmp_path / "code") == made | {"lost": "2", "lib/x.py": "2"}
    assert capfd.readouterr().err.count("setup had changed lost") == 1


def test_nothing_is_deleted_on_a_claim(send, tmp_path):
    code, claim = tmp_path / "code", tmp_path / "claim"
    send({"linked/a": "", "linked/b": "", "in/mounted/a": "sent", "in/other": ""})
    shutil.rmtree(code / "linked")
    write(tmp_path, {"claim/a": "data", "claim/b": "data", "code/linked": f"->{claim}"})
    send({"linked/b": "new"}, mounts="in/mounted")
    CodeFolder(Launch(code=str(code), code_mounts="in/mounted")).empty()
    assert (read(claim), read(code)) == ({"a": "data", "b": "data"}, {"in/mounted/a": "sent"})


def test_a_mount_wins_over_a_new_file_as_in_a_new_pod(send, tmp_path):
    write(tmp_path, {"volume": "mounted", "code/config": f"->{tmp_path}/volume"})
    assert send({"config": "sent", "other": ""}, mounts="config") == ["other"]
    assert (tmp_path / "code/config").read_text() == "mounted"


@pytest.mark.parametrize(("folder", "is_users"), [("ml-packages", True), ("site-packages", False)])
def test_the_standby_tells_the_users_modules_from_installed_ones(
    tmp_path, monkeypatch, folder, is_users
):
    monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(__file__=f"{tmp_path}/{folder}/m.py"))
    assert _imports_from([str(tmp_path)]) is is_users


def test_new_code_overrules_the_hints_of_the_old(tmp_path):
    hints = Hints(tmp_path / "hints")
    hints.add_import("torch", {"MODE": "old"})
    hints.carry_over()
    assert hints.plan(["torch"], None) == {"torch": {"MODE": "old"}}
    hints.add_import("torch", {"MODE": "new"})
    assert hints.plan(["torch"], None) == {"torch": {"MODE": "new"}}
