"""Puts a pod's own files back between attempts, so that each finds what a new pod would have.

Those are the files that go with the pod: the container's writable layer, its `emptyDir` volumes and
/dev/shm. Nothing mounted inside them, such as a claim, is ever entered. What an attempt made is
deleted, and what it changed comes back from a copy. Where there is none, the pod must be replaced.

A file counts as changed if its ctime, which no program can set, is later than the last survey.
"""
# An image has up to a million files, and pathlib would take several times as long over them.
# ruff: noqa: PTH101, PTH102, PTH109, PTH115, PTH118, PTH120, PTH123, PTH208, PTH211

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ..launch import UID_VARIABLE, Launch

_LARGEST_COPY, _ALL_COPIES = 8 << 20, 32 << 20  # They are kept in memory.
_CLOCK_TICK_SECONDS = 0.011  # The kernel stamps files with a clock that lags by up to this much.
_OFTEN_WRITTEN = ("tmp", "var/tmp", "var/log", "run", "etc")
_LIBRARIES = ("/site-packages/", "/dist-packages/")


class NeedsNewPod(Exception):
    """Says what an attempt left that cannot be undone."""


class _Folder(NamedTuple):
    status: os.stat_result
    inode: int
    names: str
    """Its entries, joined by slashes, which takes a tenth of the memory of a set."""
    is_image: bool
    checks_files: bool
    """If not, its files are checked only once the folder's own ctime has moved. That is enough for
    an image's untouched folder, since overlayfs moves it when a file there is first written."""


class _Copy(NamedTuple):
    status: os.stat_result
    content: bytes
    """For a symbolic link, its target."""


class PodFiles:
    def __init__(self, launch: Launch, env: dict[str, str]) -> None:
        self._shared = [os.path.realpath(path) for path in launch.sidecar_folders]
        self._roots = dict.fromkeys(map(os.path.realpath, launch.own_folders), False)
        self._roots.update(dict.fromkeys(self._shared, False))
        root = launch.image_root if _is_in_own_container() else ""  # Or / may be a host's.
        if root and not os.statvfs(root).f_flag & os.ST_RDONLY:
            self._roots.setdefault(root, True)
        self._has_own_ipc = bool(root) and "/dev/shm" in launch.own_folders
        busy = [os.getcwd(), env.get("HOME"), env.get("TMPDIR")]
        busy += [os.path.join(root, name) for name in _OFTEN_WRITTEN]
        self._busy = tuple(f"{path}/" for path in map(os.path.realpath, filter(None, busy)))
        self._folders: dict[str, _Folder] = {}
        self._copies: dict[str, _Copy] = {}
        self._mounts: set[str] = set()
        self._ipc: list[str] = []
        self._started, self._surveyed = _own_start(), 0

    def remember(self) -> None:
        """Take the files as they are now for what every attempt starts with."""
        self._mounts, self._ipc = _mount_points(), self._system_v_objects()
        self._folders = dict(sorted(self._survey()))  # So parents come first.
        self._copies = dict(self._copy_small_files())
        self._stamp()

    def restore(self) -> None:
        """Put the files back, or raise NeedsNewPod. No process of the last attempt may be left."""
        if not self._surveyed:
            return
        if moved := _mount_points() ^ self._mounts:
            raise NeedsNewPod(f"the last attempt changed the mount {min(moved)}")
        if self._system_v_objects() != self._ipc:
            raise NeedsNewPod("the last attempt left System V shared memory or semaphores")
        try:
            touched = [path for path in self._folders if self._restore_entries(path)]
            for path in reversed(touched):  # Last, since a folder's mode may forbid the above.
                with suppress(PermissionError):  # A volume's top folder is root's.
                    _set_status(path, self._folders[path].status)
        except OSError as error:
            raise NeedsNewPod(f"{error.filename} cannot be put back: {error.strerror}") from None
        self._stamp()

    def _stamp(self) -> None:
        self._surveyed = time.time_ns()
        time.sleep(_CLOCK_TICK_SECONDS)

    def _survey(self) -> Iterator[tuple[str, _Folder]]:
        """Every folder below the roots. One that has not changed since last time is not read."""
        known = self._folders
        waiting = [(path, folder.is_image) for path, folder in known.items()]
        waiting += (root for root in self._roots.items() if root[0] not in known)
        replaced = set()  # Folders that are now something else, such as a link to a claim.
        for path, is_image in waiting:
            try:
                status = os.lstat(path)
                if not stat.S_ISDIR(status.st_mode) or os.path.dirname(path) in replaced:
                    replaced.add(path)
                    continue
                if path in known and status.st_ctime_ns <= self._surveyed:
                    yield path, known[path]
                    continue
                entries = list(os.scandir(path))
            except OSError:  # What this user cannot read, an attempt cannot change either.
                continue
            waiting += (
                (entry.path, is_image)
                for entry in entries
                if entry.is_dir(follow_symlinks=False)
                and not (entry.path in known or self._skips(entry.path, is_image))
            )
            is_busy = f"{path}/".startswith(self._busy) and not _is_library(path)
            checks_files = not is_image or is_busy or status.st_ctime_ns >= self._started
            names = "/".join(entry.name for entry in entries)
            yield path, _Folder(status, status.st_ino, names, is_image, checks_files)

    def _skips(self, path: str, is_image: bool) -> bool:
        """Whether it is a mount, or installed bytecode, which Python checks and rewrites itself."""
        is_bytecode = path.endswith("/__pycache__") and (is_image or _is_library(path))
        return is_bytecode or path in self._mounts

    def _copy_small_files(self) -> Iterator[tuple[str, _Copy]]:
        """Copy as many files as fit in memory: those of volumes first, and the smallest first."""
        files = []
        for path, folder in self._folders.items():
            for entry in _entries(path, folder) if folder.checks_files else ():
                if not (_is_library(path) or entry in self._folders or entry in self._mounts):
                    with suppress(OSError):
                        status = os.lstat(entry)
                        files.append((folder.is_image, status.st_size, entry, status))
        room = _ALL_COPIES
        for _, size, path, status in sorted(files):
            if size <= min(room, _LARGEST_COPY) and status.st_nlink == 1:
                room -= size
                with suppress(OSError):
                    if stat.S_ISLNK(status.st_mode):
                        yield path, _Copy(status, os.readlink(os.fsencode(path)))
                    elif stat.S_ISREG(status.st_mode):
                        with open(path, "rb") as file:
                            yield path, _Copy(status, file.read())

    def _restore_entries(self, path: str) -> bool:
        """Put one folder's entries back, and say whether its own mode and time need it too."""
        folder, status = self._folders[path], os.lstat(path)
        is_touched = status.st_ctime_ns > self._surveyed
        if not (is_touched or folder.checks_files):
            return False
        # Another folder was renamed to this name. On overlayfs, a folder's number proves nothing.
        is_another = not folder.is_image and status.st_ino != folder.inode
        if is_touched:
            _open_up(path)
        wanted = set(_entries(path, folder))
        found = {os.path.join(path, name) for name in os.listdir(path)}
        wrong = [entry for entry in wanted ^ found if not self._skips(entry, folder.is_image)]
        wrong += (
            entry
            for entry in wanted & found
            if not self._skips(entry, folder.is_image) and self._has_changed(entry, is_another)
        )
        for entry in wrong:
            if any(entry.startswith(f"{shared}/") for shared in self._shared):
                raise NeedsNewPod(f"{entry} has changed, in a volume that a sidecar may be using")
            if entry in wanted and entry not in self._folders and entry not in self._copies:
                raise NeedsNewPod(f"the last attempt changed {entry}, of which there is no copy")
            _open_up(path)
            if entry in found:
                remove(entry)
            if entry in wanted:
                self._make(entry)
        if is_another:
            self._folders[path] = folder._replace(inode=status.st_ino)
        return is_touched or is_another or bool(wrong)

    def _has_changed(self, path: str, in_another: bool) -> bool:
        status = os.lstat(path)
        if path in self._folders:  # Its entries and its mode have their own turn.
            return not stat.S_ISDIR(status.st_mode)
        return in_another or status.st_ctime_ns > self._surveyed

    def _make(self, path: str) -> None:
        if path in self._folders:
            return os.mkdir(path)
        status, content = self._copies[path]
        if stat.S_ISLNK(status.st_mode):
            os.symlink(content, os.fsencode(path))
        else:
            with open(path, "xb") as file:
                file.write(content)
        return _set_status(path, status)

    def _system_v_objects(self) -> list[str]:
        found = []
        for kind in ("shm", "sem", "msg") if self._has_own_ipc else ():
            with suppress(OSError), open(f"/proc/sysvipc/{kind}") as table:
                found += [f"{kind} {row.split()[1]}" for row in table]
        return found


def _entries(path: str, folder: _Folder) -> list[str]:
    return [os.path.join(path, name) for name in folder.names.split("/") if name]


def _is_library(folder: str) -> bool:
    return any(part in f"{folder}/" for part in _LIBRARIES)


def _open_up(folder: str) -> None:
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        with suppress(PermissionError):
            os.chmod(folder, stat.S_IRWXU)


def remove(top: str) -> None:
    """Delete a tree. `shutil.rmtree` would stop at a read-only folder, or a very deep one."""
    found = [(top, stat.S_ISDIR(os.lstat(top).st_mode))]
    for path, is_folder in found:
        if is_folder:
            _open_up(path)
            found += [(e.path, e.is_dir(follow_symlinks=False)) for e in os.scandir(path)]
    for path, is_folder in reversed(found):
        (os.rmdir if is_folder else os.unlink)(path)


def _set_status(path: str, status: os.stat_result) -> None:
    now = os.lstat(path)
    if (now.st_uid, now.st_gid) != (status.st_uid, status.st_gid):
        os.lchown(path, status.st_uid, status.st_gid)
    if not stat.S_ISLNK(status.st_mode):
        os.chmod(path, stat.S_IMODE(status.st_mode))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)


def _is_in_own_container() -> bool:
    """Whether a container runtime started this process, or an entrypoint that is still process 1.

    Only a runtime leaves a process with no parent. The entrypoint is known by the pod's UID.
    """
    if os.getppid() == 0:
        return True
    with suppress(OSError, KeyError), open("/proc/1/environ", "rb") as variables:
        own = os.fsencode(f"{UID_VARIABLE}={os.environ[UID_VARIABLE]}")
        return own in variables.read().split(b"\0")
    return False


def _own_start() -> int:
    """When this process began, and with it the container and `setup`, less a second to be safe."""
    with open("/proc/self/stat", "rb") as file:
        ticks = int(file.read().rpartition(b")")[2].split()[19])
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    return time.time_ns() - int((age + 1) * 1e9)


def _mount_points() -> set[str]:
    with open("/proc/self/mountinfo", "rb") as table:
        escaped = [line.split()[4] for line in table]  # A space is written as \040.
    return {os.fsdecode(name.decode("unicode_escape").encode("latin-1")) for name in escaped}
