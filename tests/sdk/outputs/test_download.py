"""A download from a claim resumes, and never mixes two versions of a file."""

import random
from itertools import pairwise

import pytest

from gpujob.sdk.outputs.download import KeptTree, download
from gpujob.sdk.remote.pod_files import PodShell
from tests.sdk.remote.shells import Rank, run_here

FIRST, SECOND = (random.Random(seed).randbytes(9_000_000) for seed in range(2))


class Cut(Exception):
    pass


@pytest.mark.parametrize("busybox", [False, True])
@pytest.mark.parametrize("changes", [False, True])
async def test_only_what_is_missing_or_has_changed_is_sent_again(
    tmp_path, monkeypatch, busybox, changes
):
    run_here(monkeypatch, tmp_path, busybox=busybox)
    source, target = tmp_path / "files", tmp_path / "target"
    (source / "a b").mkdir(parents=True)
    target.mkdir()
    files = {"model": FIRST, "a b/-x\\y": b"small", "a b/new\nline": b"odd", "empty": b""}
    for name, data in files.items():
        (source / name).write_bytes(data)
    (source / "last").symlink_to("model")
    (target / "model").write_bytes(b"older")
    tree = KeptTree(PodShell(None, "default", Rank()), str(source))

    def cut(done, _):
        if done > 5_000_000:
            raise Cut

    with pytest.raises(Cut):
        await download(tree, ".", str(target), cut)
    assert (target / "model").read_bytes() == b"older"
    if changes:
        (source / "model").write_bytes(SECOND)
    counts = [0]
    await download(tree, ".", str(target), lambda done, _: counts.append(done))

    skipped = max(after - before for before, after in pairwise(counts))
    assert (skipped > 4_000_000) == (not changes)
    files |= dict.fromkeys(["model", "last"], SECOND if changes else FIRST)
    found = (path for path in target.rglob("*") if not path.is_dir())
    assert {str(path.relative_to(target)): path.read_bytes() for path in found} == files
    assert (target / "last").is_symlink()
