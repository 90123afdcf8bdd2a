"""Lets gpujob ask this process for its stack, and tell a rank from a launcher or a data loader.

The process holds a deleted file open. Its name says what the process is, and SIGURG writes the
main thread's stack to it, even from inside C. A process with no handler ignores that signal.
"""
# Every interpreter in the image runs this, however old, so it imports next to nothing.
# ruff: noqa: PTH100, PTH108, PTH120

import _signal  # type: ignore[import-not-found]
import faulthandler
import os
import sys

_C10D = "torch.distributed.distributed_c10d"
# What a launcher gives the processes that it starts, and does not have itself.
_FROM_LAUNCHERS = ("LOCAL_RANK", "TORCHELASTIC_RUN_ID", "ACCELERATE_MIXED_PRECISION")


class _Hook:
    def __init__(self) -> None:
        self._descriptor = -1
        self._inode = (0, 0)
        self._role = self._rank = self._place = ""
        self._set_handler = _signal.signal
        self._follows_torch = False

    def install(self) -> None:
        self.begin()
        os.register_at_fork(after_in_child=self._forked)
        _signal.signal = self._signal
        sys.meta_path.insert(0, self)

    def begin(self, role: str = "started") -> None:
        """The supervisor's standby is `idle`, and calls this again in the fork that runs."""
        env = os.environ
        # Lightning's children inherit their parent's RANK.
        is_own = "TORCHELASTIC_RUN_ID" in env or env.get("LOCAL_RANK", "0") == "0"
        self._role, self._rank = role, env.get("RANK", "") if is_own else ""
        self._place = "".join(str(int(name in env)) for name in _FROM_LAUNCHERS)
        self._place += "".join(filter(str.isdecimal, env.get("LOCAL_RANK", "")))
        self._open()

    def find_spec(self, *_: object) -> None:
        """Finds nothing. It only notices when PyTorch has been imported."""
        if self._follows_torch or not hasattr(sys.modules.get(_C10D), "_update_default_pg"):
            return
        self._follows_torch = True
        names = vars(sys.modules[_C10D])
        update = names["_update_default_pg"]

        def join(group, *args, **named):  # type: ignore[no-untyped-def]
            result = update(group, *args, **named)
            if hasattr(group, "rank"):
                self._role, self._rank = "joined", str(group.rank())
                self._open()
            return result

        names["_update_default_pg"] = join

    def invalidate_caches(self) -> None:
        pass

    def _forked(self) -> None:
        self._role, self._rank = "idle" if self._role == "idle" else "started", ""
        self._open()

    def _signal(self, number: int, handler: object) -> object:
        """Lightning puts back every handler that Python knew of, and would so remove ours."""
        earlier = self._set_handler(number, handler)
        if number == _signal.SIGURG and handler == _signal.SIG_DFL and self._is_open():
            faulthandler.unregister(number)
            faulthandler.register(number, self._descriptor, all_threads=False)
        return earlier

    def _open(self) -> None:
        rank = self._rank if self._rank.isdecimal() else ""
        parts = ["gpujob-stack", str(os.getpid()), self._role, rank, self._place]
        path = "/dev/shm/" + ".".join(parts)  # Even a read-only container can write there.
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
            os.unlink(path)
            # Reading the frames of another thread, which runs on, could crash.
            faulthandler.register(_signal.SIGURG, descriptor, all_threads=False)
            if self._is_open():
                os.close(self._descriptor)
            self._descriptor, self._inode = descriptor, _inode(descriptor)
        except (OSError, RuntimeError):
            pass

    def _is_open(self) -> bool:
        """The program may have closed the file, and opened one of its own under that number."""
        try:
            return _inode(self._descriptor) == self._inode
        except OSError:
            return False


def _inode(descriptor: int) -> "tuple[int, int]":
    found = os.fstat(descriptor)
    return found.st_dev, found.st_ino


def _import_the_images_own() -> None:
    """Python imports only the first of this name."""
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    _hook = _Hook()
    begin = _hook.begin
    sys.modules["gpujob_hook"] = sys.modules[__name__]
    try:
        if hasattr(os, "register_at_fork"):  # Python 3.7
            _hook.install()
    finally:
        _import_the_images_own()
