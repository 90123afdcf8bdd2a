"""What a download does with an archive that no honest tar would send."""

import io
import tarfile
from tarfile import DIRTYPE, FIFOTYPE, LNKTYPE, REGTYPE, SYMTYPE

import pytest

from gpujob.sdk.remote.archives import unpack_file, unpack_folder


def archive(*entries):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as tar:
        for name, kind, text in entries:
            member = tarfile.TarInfo(name)
            member.type, member.mode = kind, 0o4777
            if kind == REGTYPE:
                member.size = len(text)
            else:
                member.linkname = text
            tar.addfile(member, io.BytesIO(text.encode()))
    return io.BytesIO(stream.getvalue())


@pytest.mark.parametrize(
    "entries",
    [
        [("../precious", REGTYPE, "lost")],
        [("{outside}/precious", REGTYPE, "lost")],
        [("..", REGTYPE, "lost")],
        [("../made", DIRTYPE, "")],
        [("up", SYMTYPE, "..")],
        [("up", SYMTYPE, "{outside}")],
        [("here", SYMTYPE, "."), ("here/up", SYMTYPE, "..")],
        [("twin", LNKTYPE, "../precious")],
        [("twin", LNKTYPE, "mine/precious")],
        [("mine/precious", REGTYPE, "lost")],
        [("pipe", FIFOTYPE, "")],
    ],
)
def test_nothing_is_written_outside(tmp_path, entries):
    root, skipped = tmp_path / "root", []
    root.mkdir()
    (root / "mine").symlink_to(tmp_path)
    (tmp_path / "precious").write_text("kept")
    entries = [(n.format(outside=tmp_path), k, t.format(outside=tmp_path)) for n, k, t in entries]
    stream = archive(*entries, ("fine", REGTYPE, "copied"))
    unpack_folder(stream, root, lambda name, _: skipped.append(name))
    assert skipped == [entries[-1][0]]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["precious", "root"]
    assert (tmp_path / "precious").read_text() == "kept"
    assert (root / "fine").read_text() == "copied"
    assert (root / "fine").stat().st_mode & 0o7777 == 0o755


def test_asking_for_a_file_yields_that_file_alone(tmp_path):
    unpack_file(archive((".bashrc", REGTYPE, "one"), ("more", REGTYPE, "two")), tmp_path / "wanted")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"wanted": "one"}
