"""The folders and files that the node makes on the host, to put volumes on or in."""

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path

from gpujob.local import folders


class MountPoints:
    """Makes mount points on the host, and removes each once no pod uses it.

    Removing one undoes the mounts on it in every container. So each pod holds a shared lock on
    those that it uses, which other clusters see too.
    """

    def __init__(self) -> None:
        self._made: set[Path] = set()

    @contextlib.contextmanager
    def using(self, path: Path, *, is_folder: bool) -> Iterator[None]:
        """Make the mount point if it is missing, and keep it until the block ends."""
        self._made |= {step for step in (path, *path.parents) if not step.exists()}
        try:
            with contextlib.ExitStack() as lock:
                if not path.exists():
                    (path if is_folder else path.parent).mkdir(0o755, parents=True, exist_ok=True)
                    path.touch()
                # One that cannot be locked is not one that a cluster made.
                with contextlib.suppress(OSError):
                    opened = lock.enter_context(folders.opened(path))
                    fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
                yield
        finally:
            for step in (path, *path.parents):
                if step in self._made:
                    self._remove_if_unused(step)

    def _remove_if_unused(self, path: Path) -> None:
        """Remove it, unless another pod has it locked or something was written there."""
        with contextlib.suppress(OSError), folders.opened(path) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if path.is_dir():
                path.rmdir()
            elif path.stat().st_size == 0:
                path.unlink()
            self._made.remove(path)
