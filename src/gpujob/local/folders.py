"""Where local clusters keep their files, and which process runs the cluster in a folder.

A cluster's daemon keeps its folder locked. The kernel releases a lock however its holder ends, so
the lock tells a running cluster from the remains of one.
"""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

DAEMON_MODULE = "gpujob.local.daemon"
LINKS, LINK_RECORD = "volume-links", ".path"
"""The folder of the links behind plain pods' mount paths, and the suffix of each one's way back."""

_PREFIX = "gpujob-local-"
_PID_FILE = "daemon.pid"
_FAILURE_FILE = "failure"
# The daemons of earlier releases may still be running.
_EARLIER_MODULE, _EARLIER_PID_FILE = "gpujob.local.supervisor", "supervisor.pid"


def state_folder() -> Path:
    """Return the folder for what must survive a reboot."""
    return _user_folder("XDG_STATE_HOME", ".local/state")


def destinations_folder() -> Path:
    """Return the folder with a file for each name that `notify` may have on a local cluster."""
    return state_folder() / "destinations"


def cache_folder() -> Path:
    """Return the folder for what can be downloaded again."""
    return _user_folder("XDG_CACHE_HOME", ".cache")


def _user_folder(variable: str, default: str) -> Path:
    configured = Path(os.environ.get(variable, ""))  # By the XDG rules, a relative one is ignored.
    return (configured if configured.is_absolute() else Path.home() / default) / "gpujob"


def persistent_folder() -> Path:
    """Return the folder of the cluster that `local up` starts, with its jobs and logs."""
    return state_folder().resolve() / "cluster"


@contextlib.contextmanager
def temporary_folder() -> Iterator[Path]:
    """Make a locked folder that is removed on exit, and remove those of killed clusters."""
    remove_abandoned()
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
    with locked(folder):
        try:
            yield folder
        finally:
            remove_cluster(folder)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[Path]:
    """Mark this process as the daemon of the cluster in `folder`."""
    with opened(folder) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Only now, so that a folder which is about to be locked never looks abandoned.
        (folder / _PID_FILE).write_text(str(os.getpid()))
        (folder / _FAILURE_FILE).unlink(missing_ok=True)
        yield folder


def record_failure(folder: Path, text: str) -> None:
    """Store why the cluster stopped, for `local status`."""
    with contextlib.suppress(OSError):  # The reason may be a full disk.
        (folder / _FAILURE_FILE).write_text(text, errors="replace")


def recorded_failure(folder: Path) -> str:
    with contextlib.suppress(OSError):
        return (folder / _FAILURE_FILE).read_text(errors="replace")
    return ""


def is_own(folder: Path) -> bool:
    """Say whether it exists and is this user's. In /tmp, anyone may reuse the name of ours."""
    with contextlib.suppress(OSError):
        return folder.lstat().st_uid == os.getuid()
    return False


def daemon_of(folder: Path) -> int | None:
    """Return the id of the process that has this folder locked, if one has."""
    with contextlib.suppress(OSError, ValueError), opened(folder) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            name = _PID_FILE if (folder / _PID_FILE).exists() else _EARLIER_PID_FILE
            return int((folder / name).read_text())
    return None


def has_lost_its_files(folder: Path) -> bool:
    """Whether a daemon still runs for a folder that was deleted or emptied.

    A daemon that is just exiting has let go of its lock too, but its pid file is still there.
    """
    has_pid_file = any((folder / name).exists() for name in (_PID_FILE, _EARLIER_PID_FILE))
    return not has_pid_file and bool(all_daemons_of(folder))


def all_daemons_of(folder: Path) -> list[int]:
    """Find the daemons of this folder among all processes, even if it was deleted or emptied."""
    found = []
    for process in filter(is_own, Path("/proc").glob("[0-9]*")):
        with contextlib.suppress(OSError):
            words = os.fsdecode((process / "cmdline").read_bytes()).split("\0")[2:5]
            is_earlier = words[:2] == ["-m", _EARLIER_MODULE] or words[:1] == [_EARLIER_MODULE]
            if words == ["-m", DAEMON_MODULE, str(folder)] or (
                is_earlier and _has_open(process, folder)
            ):
                found.append(int(process.name))
    return found


def _has_open(process: Path, folder: Path) -> bool:
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(OSError):
            if str(descriptor.readlink()).removesuffix(" (deleted)") == str(folder):
                return True
    return False


def remove(folder: Path) -> None:
    """Delete a tree, even where a pod has made a folder read-only. No link is followed."""
    if folder.is_symlink():
        folder.unlink()
        return
    for parent, children, _ in os.walk(folder):
        for child in (Path(parent, name) for name in children):
            with contextlib.suppress(OSError):
                if not child.is_symlink():
                    child.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def remove_cluster(folder: Path) -> None:
    remove_links(folder)
    remove(folder)


def remove_links(folder: Path) -> None:
    """Remove the links that a cluster's node has left at the paths of volumes."""
    for record in [*folder.glob(f"{LINKS}/*{LINK_RECORD}")]:
        remove_link(record.with_suffix(""))


def remove_link(inner: Path) -> None:
    """Remove one link in a cluster's folder, and the one that leads to it, if it still does."""
    record = inner.with_suffix(LINK_RECORD)
    with contextlib.suppress(OSError):
        if (path := record.readlink()).readlink() == inner:
            path.unlink()
    for link in inner, record:
        link.unlink(missing_ok=True)


def cluster_of_link(path: Path) -> Path | None:
    """Return the folder of the cluster that has put a link at this path, if one has."""
    with contextlib.suppress(OSError):
        if (links := path.readlink().parent).name == LINKS:
            return links.parent
    return None


def remove_abandoned() -> None:
    """Remove from TMPDIR the folders of killed clusters, and the links to one that has gone.

    An earlier release's folder has another pid file, and stays: it may hold claims.
    """
    for path in filter(is_own, Path(tempfile.gettempdir()).glob(f"{_PREFIX}*")):
        with contextlib.suppress(OSError):
            if path.is_symlink():
                if not path.exists():
                    path.unlink()
            elif (path / _PID_FILE).exists() and daemon_of(path) is None:
                remove_cluster(path)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[int]:
    """Open a file or a folder, to lock it."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
