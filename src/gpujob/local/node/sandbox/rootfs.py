"""A container's view of the files: the host's, with mounts laid over them anywhere.

A mount needs a mount point. In the user's folders it is made on the host, so that whatever a pod
writes beside it is on the host too. A system folder, or one that the user cannot write in, is
unfolded instead: replaced by a private folder, into which each of its entries is bound. That is
read-only, because a new entry there would be lost with the pod.

bubblewrap reads the whole table of mounts for each bind, so the many entries of /etc would take
most of a container's start. They are links instead, into one bind of the host's folder.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpujob.local.node.volumes import Mount

_ROOT, _DEV, _PROC, _HOME = Path("/"), Path("/dev"), Path("/proc"), Path("/root")
_RUN = Path("/run")  # Unfolded but writable, since nobody expects its files to last.
_ETC = Path("/etc")
_HOSTS_ETC = Path("/.etc")  # As deep as /etc, so that the relative links in it still hold.
_ALWAYS_UNFOLDED = {_ROOT, _ETC, _RUN}
_SYSTEM_FOLDERS = (_ETC, Path("/usr"), _RUN)
# Through its socket, the C library would get the host's answers about names and users.
_HIDDEN = {Path("/run/nscd"), _DEV, _PROC}
_GPU_DEVICES = ("nvidia*", "dxg")  # The second is WSL's.
_MOST_ENTRIES = 1000


class RootFilesystem:
    """Works out bubblewrap's options for one container's files.

    `workdir` and `needed` stay visible whatever is mounted above them, and `protected` is
    read-only.
    """

    def __init__(
        self,
        mounts: Sequence[Mount],
        workdir: Path,
        needed: Iterable[Path],
        protected: Iterable[Path],
    ) -> None:
        self._workdir = workdir
        self._visible = [workdir, *needed]
        self._mounts = {_resolved(mount.target): mount for mount in mounts}
        for path in self._visible:
            if self._is_covered(path):
                self._mounts.setdefault(path, Mount(path, path))
        for path in protected:
            is_visible = any(map(path.is_relative_to, self._visible)) or not self._is_covered(path)
            if is_visible and not any(
                each.is_relative_to(path) for each in (workdir, *self._mounts)
            ):
                self._mounts[path] = Mount(path, path, read_only=True)

    def mounts_on_the_host(self) -> list[Mount]:
        """List the mounts whose mount points are, or must be made, in the host's own folders."""
        return [
            mount
            for mount in self._placed()
            if not self._is_covered(mount.target) and self._stays_whole(_holder(mount.target))
        ]

    def options(self, *, gpus: bool) -> list[str | Path]:
        """Return bubblewrap's options."""
        placed, unfolded = self._placed(), sorted(self._unfolded())
        options: list[str | Path] = [] if _ROOT in unfolded else ["--dev-bind", _ROOT, _ROOT]
        left_out = {*self._mounts, *unfolded, *_HIDDEN}
        for folder in unfolded:
            entries = _entries(folder, self._visible) - left_out
            # Only a private root has a place for the bind that the links lead to.
            linked = self._linkable(entries) if folder == _ETC and _ROOT in unfolded else set()
            options += _unfold(folder, entries - linked)
            options += _link_to_hosts_etc(linked)
        options += _special_folders(gpus=gpus)
        for mount in placed:
            options += ["--dev-bind", mount.source, mount.target]
        # Last, because a nested mount may have to make its mount point inside a read-only one.
        read_only = [folder for folder in unfolded if not folder.is_relative_to(_RUN)]
        for folder in (*read_only, *(mount.target for mount in placed if mount.read_only)):
            options += ["--remount-ro", folder]
        return options

    def _placed(self) -> list[Mount]:
        return [replace(self._mounts[target], target=target) for target in sorted(self._mounts)]

    def _unfolded(self) -> set[Path]:
        folders = set(_ALWAYS_UNFOLDED)
        if not os.access(_HOME, os.X_OK):
            folders.add(_HOME)
        for mount in self._placed():
            if not self._is_covered(mount.target) and not _has_mount_point(mount):
                folders.add(_holder(mount.target))
        return {folder for folder in folders if not self._stays_whole(folder)}

    def _linkable(self, entries: set[Path]) -> set[Path]:
        """Pick the entries that are no links already, and have nothing to mount or enter below."""
        needed = [*self._mounts, *self._visible]
        ways = {step for path in needed for step in (path, *path.parents)}
        return {path for path in entries - ways if not path.is_symlink()}

    def _is_covered(self, path: Path) -> bool:
        return any(parent in self._mounts or parent == _DEV for parent in path.parents)

    def _stays_whole(self, folder: Path) -> bool:
        """Say whether a mount point in this folder is made on the host, without unfolding it."""
        if not os.access(folder, os.W_OK):
            return False
        workdir = self._workdir
        if folder == workdir or (workdir != _ROOT and workdir in folder.parents):
            return True
        if folder in _ALWAYS_UNFOLDED:
            return False
        # A crowded system folder is not unfolded, since bubblewrap cannot bind all its entries.
        return not _is_system(folder) or len(_entries(folder, ())) > _MOST_ENTRIES


def _is_system(folder: Path) -> bool:
    return folder == _ROOT or any(map(folder.is_relative_to, _SYSTEM_FOLDERS))


def _holder(target: Path) -> Path:
    """Return the nearest folder above a mount point that exists."""
    return next(filter(os.path.isdir, target.parents), _ROOT)


def _resolved(target: Path) -> Path:
    """Follow the links on the way to a mount point, which bubblewrap cannot do.

    In a system folder, a mount replaces a link of its own name, such as /etc/resolv.conf.
    """
    target = Path(os.path.normpath(_ROOT / target))
    target = Path(os.path.realpath(target.parent), target.name)
    is_replaced = _is_system(target.parent) or target.is_relative_to(_DEV)
    return target if is_replaced else Path(os.path.realpath(target))


def _has_mount_point(mount: Mount) -> bool:
    if not os.path.lexists(mount.target) or mount.target.is_symlink():
        return False
    return mount.target.is_dir() == mount.source.is_dir()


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


def _link_to_hosts_etc(entries: set[Path]) -> Iterator[str | Path]:
    if entries:
        yield from ("--dev-bind", _ETC, _HOSTS_ETC)
    for path in sorted(entries):
        yield from ("--symlink", _HOSTS_ETC / path.name, path)


def _special_folders(*, gpus: bool) -> Iterator[str | Path]:
    yield from ("--proc", _PROC, "--dev", _DEV)
    for pattern in _GPU_DEVICES if gpus else ():
        for device in _DEV.glob(pattern):
            yield from ("--dev-bind-try", device, device)
