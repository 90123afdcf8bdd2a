"""A container's view of the files: the host's, with mounts laid over them anywhere.

A mount needs a mount point, and making one must not touch the host. So the folder that lacks it
is unfolded: replaced by a private one, into which each of its entries is bound.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

_ROOT, _DEV, _PROC, _HOME = Path("/"), Path("/dev"), Path("/proc"), Path("/root")
# Images let their root write here, and no container should do so on the host.
_ALWAYS_UNFOLDED = {_ROOT, Path("/etc"), Path("/run")}
# Through its socket, the C library would get the host's answers about names and users.
_HIDDEN = {Path("/run/nscd"), _DEV, _PROC}
_GPU_DEVICES = ("nvidia*", "dxg")  # The second is WSL's.
_MOST_ENTRIES = 1000


@dataclass(frozen=True)
class Mount:
    source: Path
    target: Path
    read_only: bool = False


def mount_options(
    mounts: Sequence[Mount], workdir: Path, needed: Iterable[Path], *, gpus: bool
) -> list[str | Path]:
    """bubblewrap's options. `workdir` and `needed` stay visible, whatever is above them."""
    visible = [workdir, *needed]
    by_target = {_resolved(mount.target): mount for mount in mounts}
    for path in visible:
        if _is_covered(path, by_target):
            by_target.setdefault(path, Mount(path, path))
    placed = [replace(by_target[target], target=target) for target in sorted(by_target)]

    unfolded = set(_ALWAYS_UNFOLDED)
    if not os.access(_HOME, os.X_OK):
        unfolded.add(_HOME)
    for mount in placed:
        if not _is_covered(mount.target, by_target) and not _has_mount_point(mount):
            unfolded.add(next(filter(os.path.isdir, mount.target.parents)))
    unfolded = {folder for folder in unfolded if not _stays_whole(folder, workdir)}

    options: list[str | Path] = [] if _ROOT in unfolded else ["--dev-bind", _ROOT, _ROOT]
    for folder in sorted(unfolded):
        options += _unfold(folder, _entries(folder, visible) - {*by_target, *unfolded, *_HIDDEN})
    options += _special_folders(gpus=gpus)
    for mount in placed:
        options += ["--dev-bind", mount.source, mount.target]
    # Last, because a nested mount may have to make its mount point inside a read-only one.
    for mount in placed:
        if mount.read_only:
            options += ["--remount-ro", mount.target]
    return options


def _is_covered(path: Path, targets: Collection[Path]) -> bool:
    return any(parent in targets or parent == _DEV for parent in path.parents)


def _resolved(target: Path) -> Path:
    """bubblewrap cannot follow a link such as /var/run while it builds the tree."""
    target = Path(os.path.normpath(_ROOT / target))
    return Path(os.path.realpath(target.parent), target.name)


def _has_mount_point(mount: Mount) -> bool:
    if not os.path.lexists(mount.target) or mount.target.is_symlink():
        return False
    return mount.target.is_dir() == mount.source.is_dir()


def _stays_whole(folder: Path, workdir: Path) -> bool:
    """Whether to make the mount point on the host after all.

    What a pod creates in an unfolded folder is lost, which must not happen to its results. And
    bubblewrap cannot bind all of a crowded folder, as /tmp can be.
    """
    holds_results = folder == workdir or (workdir != _ROOT and workdir in folder.parents)
    crowded = folder not in _ALWAYS_UNFOLDED and len(_entries(folder, ())) > _MOST_ENTRIES
    return (holds_results or crowded) and os.access(folder, os.W_OK)


def _entries(folder: Path, known: Iterable[Path]) -> set[Path]:
    try:
        return set(folder.iterdir())
    except OSError:  # A folder such as /home may let the user through, but not look around.
        return {step for path in known for step in (path, *path.parents) if step.parent == folder}


def _unfold(folder: Path, entries: set[Path]) -> Iterator[str | Path]:
    if folder != _ROOT:  # bubblewrap's own root is private already.
        yield from ("--tmpfs", folder)
    for path in sorted(entries):
        if path.is_symlink():
            yield from ("--symlink", path.readlink(), path)
        else:
            yield from ("--dev-bind-try", path, path)


def _special_folders(*, gpus: bool) -> Iterator[str | Path]:
    yield from ("--proc", _PROC, "--dev", _DEV)
    for pattern in _GPU_DEVICES if gpus else ():
        for device in _DEV.glob(pattern):
            yield from ("--dev-bind-try", device, device)
