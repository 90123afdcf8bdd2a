"""The temporary folder that holds all of one cluster.

Its daemon keeps it locked. The kernel lets go of a lock however its holder ends, so the lock
tells a running cluster from the remains of one.
"""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

_PREFIX = "gpujob-local-"
_PID_FILE = "supervisor.pid"
_KEEP_FILE = "keep"


@contextlib.contextmanager
def cluster_folder(earlier: Path | None = None) -> Iterator[Path]:
    """A new folder or a kept one, locked by this process, and removed on exit unless kept."""
    for older in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        remove_if_abandoned(older)
    folder = earlier or Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
    with _opened(folder) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            # Only now, so that a folder which is about to be locked never looks abandoned.
            (folder / _PID_FILE).write_text(str(os.getpid()))
            yield folder
        finally:
            remove_unless_kept(folder)


def keep(folder: Path, failure: str = "") -> None:
    """From now on only `give_up` lets the folder go. `failure` says why its cluster stopped."""
    (folder / _KEEP_FILE).write_text(failure, errors="replace")


def why_kept(folder: Path) -> str | None:
    """None if it is not kept. Anyone may make a folder of that name once ours has gone."""
    with contextlib.suppress(OSError):
        if folder.lstat().st_uid == os.getuid():
            return (folder / _KEEP_FILE).read_text(errors="replace")
    return None


def give_up(folder: Path) -> None:
    if why_kept(folder) is not None:
        (folder / _KEEP_FILE).unlink()


def remove_unless_kept(folder: Path) -> None:
    if why_kept(folder) is None:
        remove(folder)


def daemon_of(folder: Path) -> int | None:
    """The process that runs the cluster in this folder, if one still does."""
    try:
        with _opened(folder) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int((folder / _PID_FILE).read_text())
    except (FileNotFoundError, PermissionError):
        pass
    return None


def remove(folder: Path) -> None:
    """Delete a tree, even where a pod has made a folder read-only."""
    for parent, children, _ in os.walk(folder):
        for child in (Path(parent, name) for name in children):
            with contextlib.suppress(OSError):
                if not child.is_symlink():
                    child.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def remove_if_abandoned(folder: Path) -> None:
    """Remove a cluster's folder if it is this user's and its daemon was killed."""
    with contextlib.suppress(OSError, ValueError):
        ours = folder.lstat().st_uid == os.getuid()
        if ours and (folder / _PID_FILE).exists() and daemon_of(folder) is None:
            remove_unless_kept(folder)


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
