"""Runs first in every Python process of a pod, so that gpujob can find the ranks and talk to them.

The process holds two deleted files open, which others reach through /proc:

- The name of the *stack file* says what the process is. SIGURG writes the main thread's stack to
  it, even from inside C. A process with no handler ignores that signal.
- The *mailbox* holds the count of optimizer steps, the supervisor's requests and their answers.
  SIGWINCH, which is as harmless, makes the process read it.

`supervisor/ranks.py` is the other end of both. A third lists the breakpoints that the process and
its forks are to skip, for `gpujob_debugger.py`.
"""
# Every interpreter in the image runs this, however old, so it imports next to nothing.
# ruff: noqa: PTH100, PTH108, PTH118, PTH120, PTH123

import _signal  # type: ignore[import-not-found]
import faulthandler
import os
import sys

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from typing import Any

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_C10D = "torch.distributed.distributed_c10d"
_OPTIMIZER = "torch.optim.optimizer"
_RICH_BARS = (
    "lightning.pytorch.callbacks.progress.rich_progress",
    "pytorch_lightning.callbacks.progress.rich_progress",
)
# What a launcher gives the processes that it starts, and does not have itself.
_FROM_LAUNCHERS = ("LOCAL_RANK", "TORCHELASTIC_RUN_ID", "ACCELERATE_MIXED_PRECISION")
# The mailbox is a row of text fields, each of this size.
_FIELD_BYTES = 64
_STEPS, _CHECK, _CHECKED, _STOP, _SIGNALLED, _PROFILE, _PROFILED, _RESULT = range(8)


class _DeletedFile:
    """A file that goes with the process. Even a read-only container can write to /dev/shm."""

    def __init__(self, name: str, flags: int) -> None:
        path = "/dev/shm/" + name
        self.descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL, 0o600)
        os.unlink(path)
        self._inode = _inode(self.descriptor)

    def is_open(self) -> bool:
        """Whether the descriptor is still this file's.

        The program may have closed the file, and opened one of its own under that number.
        """
        try:
            return _inode(self.descriptor) == self._inode
        except OSError:
            return False

    def close(self) -> None:
        if self.is_open():
            os.close(self.descriptor)


class _Hook:
    def __init__(self) -> None:
        self._stack_file: _DeletedFile | None = None
        self._mailbox: _DeletedFile | None = None
        self._role = self._rank = self._place = ""
        self._set_handler = _signal.signal
        self._follows_groups = self._counts_steps = False
        self._programs_handler: Any = _signal.SIG_DFL  # For SIGWINCH.
        self._steps = 0
        self._stop: Any = None
        self._activity: Any = None
        self._profile = ""
        self._bars: list[object] = []
        self._breakpoints: Any = None
        self._skipped: _DeletedFile | None = None
        self._parents_rank = ""

    def install(self) -> None:
        self._watch_libraries = _load("gpujob_one_training")["watch"]
        try:  # noqa: SIM105
            self._set_handler(_signal.SIGWINCH, self._on_winch)
        except ValueError:  # Only the main interpreter may.
            pass
        self.begin()
        os.register_at_fork(after_in_child=self._forked)
        _signal.signal = self._signal
        sys.meta_path.insert(0, self)

    def begin(self, role: str = "started") -> None:
        """Says what this process is. The standby is `idle`, and calls again in a fork that runs."""
        env = os.environ
        # Lightning's children inherit their parent's RANK.
        is_own = "TORCHELASTIC_RUN_ID" in env or env.get("LOCAL_RANK", "0") == "0"
        self._role, self._rank = role, env.get("RANK", "") if is_own else ""
        self._place = "".join(str(int(name in env)) for name in _FROM_LAUNCHERS)
        self._place += "".join(filter(str.isdecimal, env.get("LOCAL_RANK", "")))
        self._open_stack_file()
        self._open_mailbox()
        self._open_skipped()

    @property
    def rank(self) -> str:
        """The process's own, or that of the one that forked it."""
        rank = self._rank or self._parents_rank
        return rank if rank.isdecimal() else ""

    @property
    def is_stopping(self) -> bool:
        return self._stop is not None

    def open_file(self, name: str) -> _DeletedFile:
        return _DeletedFile(name + "." + str(os.getpid()), os.O_RDWR)

    def skip(self, line: str) -> None:
        if self._skipped and self._skipped.is_open():
            os.write(self._skipped.descriptor, line.encode())

    def is_skipped(self, line: str) -> bool:
        file = self._skipped
        return bool(
            file and file.is_open() and line.encode() in os.pread(file.descriptor, 65536, 0)
        )

    def find_spec(self, name: str, *_: object) -> "Any":
        """Finds only pdb. Python calls it at each import, so it notices when PyTorch has come."""
        self._watch_libraries()
        for module in _RICH_BARS:
            bar = getattr(sys.modules.get(module), "RichProgressBar", None)
            if bar and bar not in self._bars:
                self._bars.append(bar)
                _load("gpujob_lightning")["patch"](bar)
        if not self._follows_groups and hasattr(sys.modules.get(_C10D), "_update_default_pg"):
            self._follows_groups = True
            self._follow_groups(vars(sys.modules[_C10D]))
        register = getattr(sys.modules.get(_OPTIMIZER), "register_optimizer_step_post_hook", None)
        if register and not self._counts_steps:
            self._counts_steps = True
            register(self._after_step)
        return self._find_pdb() if name == "pdb" and sys.version_info >= (3, 9) else None

    def invalidate_caches(self) -> None:
        pass

    def _find_pdb(self) -> object:
        """Have pdb's stops go through us. That covers all ways to it, and no other debugger."""
        spec = sys.modules["_frozen_importlib_external"].PathFinder.find_spec("pdb")

        def load(module):  # type: ignore[no-untyped-def]
            type(spec.loader).exec_module(spec.loader, module)
            if module.__name__ == "pdb" and hasattr(module, "Pdb"):  # It may be the user's own.
                try:
                    streams = _load("gpujob_streams")["Streams"]()
                    breakpoints = _load("gpujob_debugger")["Breakpoints"]
                    self._breakpoints = breakpoints(self, streams, module.Pdb)
                except (ImportError, AttributeError):  # An image may lack parts of the library.
                    pass

        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader.exec_module = load
        return spec

    def _follow_groups(self, c10d: "dict[str, Any]") -> None:
        """Take the process for a rank once it joins a process group."""
        update = c10d["_update_default_pg"]

        def join(group, *args, **named):  # type: ignore[no-untyped-def]
            result = update(group, *args, **named)
            if hasattr(group, "rank"):
                self._role, self._rank = "joined", str(group.rank())
                self._open_stack_file()
            return result

        c10d["_update_default_pg"] = join

    def _after_step(self, *_: object) -> None:
        """Counts an optimizer step, unless torch.compile would build the count into its graph."""
        if _is_compiling():
            return
        self._steps += 1
        self._write(_STEPS, str(self._steps))
        if self._stop:
            self._stop.after_step(self._steps)

    def _on_winch(self, number: int, frame: object) -> None:
        """Handle SIGWINCH: read the mailbox, then call the program's handler and the debugger's.

        Runs in the main thread, between any two instructions.
        """
        self._read_mailbox(frame)
        if callable(self._programs_handler):
            self._programs_handler(number, frame)
        if self._breakpoints:
            self._breakpoints.on_signal()

    def _read_mailbox(self, frame: object) -> None:
        try:
            stop, check = self._read(_STOP), self._read(_CHECK)
            profile = self._read(_PROFILE)
            if profile and profile != self._profile:
                self._profile = profile
                self._sample(*profile.split())
            if stop:
                number, deadline, *kinds = stop.split()
                self._stop = self._stop or _load("gpujob_stop")["PlannedStop"](
                    int(number), float(deadline), lambda: self._write(_SIGNALLED, "yes")
                )
                for kind in kinds:
                    self._stop.offer(kind, self._steps)
            elif check and check != self._read(_CHECKED).partition(" ")[0]:
                self._activity = self._activity or _load("gpujob_progress")["Activity"]()
                self._write(_CHECKED, check + " " + str(self._activity.count(frame, self._steps)))
        except Exception:  # The program must not fail for us. The supervisor can do without.
            pass

    def _sample(self, request: str, seconds: str) -> None:
        def answer(result: str) -> None:
            self._write(_RESULT, result)
            self._write(_PROFILED, request + " " + str(len(result)))

        _load("gpujob_sampler")["start"](float(seconds), lambda: self._steps, answer)

    def _forked(self) -> None:
        if self._stop:
            self._stop.restore_handler()
        self._steps, self._stop, self._activity = 0, None, None
        self._parents_rank = self.rank
        self._role, self._rank = "idle" if self._role == "idle" else "started", ""
        self._open_stack_file()
        self._open_mailbox()

    def _signal(self, number: int, handler: object) -> object:
        """Sets a handler, but keeps ours. Lightning, for one, puts back all that Python knew of."""
        if number == _signal.SIGWINCH:
            self._set_handler(number, self._on_winch)
            earlier = self._programs_handler
            self._programs_handler = earlier if handler == self._on_winch else handler
            return earlier
        earlier = self._set_handler(number, handler)
        file = self._stack_file
        if number == _signal.SIGURG and handler == _signal.SIG_DFL and file and file.is_open():
            faulthandler.unregister(number)
            _dump_stacks_to(file)
        return earlier

    def _open_stack_file(self) -> None:
        rank = self._rank if self._rank.isdecimal() else ""
        parts = ["gpujob-stack", str(os.getpid()), self._role, rank, self._place]
        try:
            file = _DeletedFile(".".join(parts), os.O_WRONLY | os.O_APPEND)
            _dump_stacks_to(file)
            if self._stack_file:
                self._stack_file.close()
            self._stack_file = file
        except (OSError, RuntimeError):
            pass

    def _open_mailbox(self) -> None:
        if self._mailbox:
            self._mailbox.close()
        try:
            self._mailbox = _DeletedFile("gpujob-mailbox." + str(os.getpid()), os.O_RDWR)
        except OSError:
            self._mailbox = None

    def _open_skipped(self) -> None:
        if self._skipped:
            self._skipped.close()
        try:
            name = "gpujob-skipped." + str(os.getpid())
            self._skipped = _DeletedFile(name, os.O_RDWR | os.O_APPEND)
        except OSError:
            self._skipped = None

    def _read(self, field: int) -> str:
        if not (self._mailbox and self._mailbox.is_open()):
            return ""
        text = os.pread(self._mailbox.descriptor, _FIELD_BYTES, field * _FIELD_BYTES)
        return text.strip(b"\0").decode()

    def _write(self, field: int, text: str) -> None:
        try:
            if self._mailbox and self._mailbox.is_open():
                padded = text.encode().ljust(_FIELD_BYTES, b"\0")
                os.pwrite(self._mailbox.descriptor, padded, field * _FIELD_BYTES)
        except OSError:  # /dev/shm is full.
            pass


def _dump_stacks_to(file: _DeletedFile) -> None:
    # Reading the frames of another thread, which runs on, could crash.
    faulthandler.register(_signal.SIGURG, file.descriptor, all_threads=False)


def _is_compiling() -> bool:
    compiler = getattr(sys.modules["torch"], "compiler", None)
    return bool(compiler and hasattr(compiler, "is_compiling") and compiler.is_compiling())


def _load(name: str) -> "dict[str, Any]":
    """The names that a file beside this one defines, with no entry in `sys.modules`."""
    path = os.path.join(_FOLDER, name + ".py")
    names = {"__name__": name}
    with open(path, "rb") as file:
        exec(compile(file.read(), path, "exec"), names)
    return names


def _inode(descriptor: int) -> "tuple[int, int]":
    found = os.fstat(descriptor)
    return found.st_dev, found.st_ino


def _import_the_images_own() -> None:
    """Import the image's own `sitecustomize`, since Python imports only the first of that name."""
    sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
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
