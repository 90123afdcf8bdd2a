"""A container's view of the files: the host's, with mounts laid over them anywhere.

A mount needs a mount point, and making one must not touch the host. So the folder that lacks it
is unfolded: replaced by a private one, into which each of its entries is bound.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

_ROOT, _DEV, _PROC = Path("/"), Path("/dev"), Path("/proc")
# Images let their root write here, and no container should do so on the host.
_ALWAYS_UNFOLDED = {_ROOT, Path("/etc"), Path("/run")}
# Through its socket, the C library would get the host's answers about names and users.
_HIDDEN = {Path("/run/nscd"), _DEV, _PROC}
_GPU_DEVICES = ("nvidia*", "dxg")


@dataclass(frozen=True)
class Mount:
    source: Path
    target: Path
    read_only: bool = False


def mount_options(
    mounts: Sequence[Mount], workdir: Path, needed: Iterable[Path], *, gpus: bool
) -> list[str | Path]:
    """bubblewrap's options. `workdir` and `needed` stay visible under a mount above them."""
    by_target = {_resolved(mount.target): mount for mount in mounts}
    for path in workdir, *needed:
        if any(parent in by_target or parent == _DEV for parent in path.parents):
            by_target.setdefault(path, Mount(path, path))
    placed = [replace(by_target[target], target=target) for target in sorted(by_target)]

    unfolded = set(_ALWAYS_UNFOLDED)
    if not os.access("/root", os.X_OK):
        unfolded.add(Path("/root"))
    for mount in placed:
        covered = any(parent in by_target or parent == _DEV for parent in mount.target.parents)
        if not covered and not _has_mount_point(mount):
            unfolded.add(next(filter(os.path.isdir, mount.target.parents)))
    # What a pod creates in an unfolded folder is lost, which must not happen to its results.
    unfolded = {folder for folder in unfolded if not _holds_results(folder, workdir)}

    options: list[str | Path] = [] if _ROOT in unfolded else ["--dev-bind", _ROOT, _ROOT]
    for folder in sorted(unfolded):
        options += _unfold(folder, skipped={*by_target, *unfolded, *_HIDDEN})
    options += ["--proc", _PROC, "--dev", _DEV]
    for pattern in _GPU_DEVICES if gpus else ():
        for device in _DEV.glob(pattern):
            options += ["--dev-bind-try", device, device]
    for mount in placed:
        options += ["--dev-bind", mount.source, mount.target]
    # Last, because a nested mount may have to make its mount point inside a read-only one.
    for mount in placed:
        if mount.read_only:
            options += ["--remount-ro", mount.target]
    return options


def _resolved(target: Path) -> Path:
    """bubblewrap cannot follow a link such as /var/run while it builds the tree."""
    target = Path(os.path.normpath(_ROOT / target))
    return Path(os.path.realpath(target.parent), target.name)


def _has_mount_point(mount: Mount) -> bool:
    if not os.path.lexists(mount.target) or mount.target.is_symlink():
        return False
    return mount.target.is_dir() == mount.source.is_dir()


def _holds_results(folder: Path, workdir: Path) -> bool:
    inside = folder == workdir or (workdir != _ROOT and workdir in folder.parents)
    return inside and os.access(folder, os.W_OK)


def _unfold(folder: Path, skipped: set[Path]) -> Iterator[str | Path]:
    if folder != _ROOT:  # bubblewrap's own root is private already.
        yield from ("--tmpfs", folder)
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return  # What the user cannot list, the container need not see.
    for entry in entries:
        path = Path(entry.path)
        if path in skipped:
            continue
        if entry.is_symlink():
            yield from ("--symlink", path.readlink(), path)
        else:
            yield from ("--dev-bind-try", path, path)
