"""Imports modules ahead in the standby, and checks in each fork that they still fit.

An import depends on the variables of its moment, which a launcher or the script itself may set. So
the standby records what each import read and set. A fork compares that with its own variables when
the script comes to that import, and starts again cold if they differ. It leaves a hint (`hints.py`)
with which the next standby imports as the script would.
"""

from __future__ import annotations

import builtins
import importlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import PathFinder
from types import FrameType
from typing import Any, NoReturn

from .hints import EVERYTHING, Changes, Hints

_ASK_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"  # Without it, asking for a GPU starts CUDA.
_READ_BY_C = re.compile(r"(OMP|GOMP|KMP|MKL|OPENBLAS|ATEN|LD)_\w+|PYTHONPATH")
_STANDARD_LIBRARY = os.__file__.rpartition("/")[0] + "/"
# These copy or search the variables as they are imported, and are known to keep nothing of a rank.
_KNOWN_PACKAGES = ("torch", "numpy")
# The import of each of these searches all variables, and keeps those whose names begin so. PyTorch
# imports them: tqdm at once if the image has it, and the others for its compiler and checkpoints.
_KEPT_PREFIXES = {"tqdm": "TQDM_", "networkx": "NETWORKX_", "fsspec": "FSSPEC"}


class Import:
    """One package's import in the standby, with all that it imported in turn."""

    def __init__(self, changes: Changes) -> None:
        self.changes = changes
        """What the script was known to have changed by then."""
        self.env: dict[str, str] = {}
        self.sets: Changes = {}
        self._read: set[str] = set()
        self._read_prefixes: set[str] = set()
        self.reader_of_all = ""
        """A module that went through all variables, and may have kept any."""
        self.packages: set[str] = set()
        """Top-level names that it was the first to import."""
        self.uses: set[str] = set()
        """Top-level names that it imported, first or not."""

    def run(self, modules: Sequence[str]) -> None:
        apply(self.changes)
        self.env, before = dict(os.environ), _top_level_names()
        os.environ.setdefault(_ASK_NVML, "1")
        unwatch = watch_imports(self.uses.add)
        try:
            with self._watching_reads():
                for name in modules:
                    importlib.import_module(name)
        finally:
            unwatch()
            apply({_ASK_NVML: self.env.get(_ASK_NVML)})
        self.sets = differences(self.env, os.environ)
        self.packages = {name for name in _top_level_names() - before if _is_third_party(name)}

    def has_read(self, name: str) -> bool:
        """Whether it looked for this variable, by its name or by a prefix."""
        return name in self._read or name.startswith(tuple(self._read_prefixes))

    def depends_on(self, name: str) -> bool:
        return bool(self.reader_of_all or self.has_read(name) or _READ_BY_C.fullmatch(name))

    @contextmanager
    def _watching_reads(self) -> Iterator[None]:
        plain: Any = type(os.environ)
        record = self
        listed: dict[str, FrameType] = {}  # By whom, among those whose habits are known.

        class Watched(plain):  # type: ignore[misc]
            def __iter__(self) -> Iterator[str]:
                caller = _caller()
                module = str(caller.f_globals.get("__name__"))
                if prefix := _KEPT_PREFIXES.get(_package_being_imported(caller)):
                    record._read_prefixes.add(prefix)
                is_known = module.partition(".")[0] in _KNOWN_PACKAGES
                if prefix or is_known or _is_standard(caller.f_code.co_filename):
                    listed.update(dict.fromkeys(map(os.fsdecode, super().__iter__()), caller))
                else:
                    record.reader_of_all = module
                return iter(list(super().__iter__()))

            def __getitem__(self, name: str) -> Any:
                if listed.pop(os.fsdecode(name), None) is not _caller():
                    record._read.add(os.fsdecode(name))
                return super().__getitem__(name)

        os.environ.__class__ = os.environb.__class__ = Watched
        try:
            yield
        finally:
            os.environ.__class__ = os.environb.__class__ = plain


class Preload:
    """All that a standby has imported. With no imports, its forks only gather hints."""

    def __init__(self, hints: Hints, packages: Sequence[str]) -> None:
        self.hints = hints
        self._env = dict(os.environ)
        self._packages = packages
        self._imports: dict[str, Import] = {}
        self._late: Import | None = None
        self.is_late_import_untried = False
        """Whether no attempt of this code in this pod has shown which variables the script sets."""

    def load(self, modules: Sequence[str], plan: Mapping[str, Changes]) -> None:
        """Import each package of the plan with the changes that the script makes before it."""
        for package, changes in plan.items():
            own = [name for name in modules if name.partition(".")[0] == package]
            self._imports[package] = record = Import(changes)
            record.run(own or [package])
            record.packages.add(package)

    def load_late(self, module: str) -> None:
        """Import what a script imports only in mid-run, when it is too late to start again."""
        self._late = Import({})
        self._late.run([module])

    def late_import_fits(self) -> bool:
        """Whether no attempt so far has given another value to a variable that it read."""
        return not any(self._spoils_late_import(*each) for each in self.hints.assignments())

    def _spoils_late_import(self, name: str, value: str | None) -> bool:
        if not (late := self._late):
            return False
        return late.has_read(name) and value not in (late.env.get(name), late.sets.get(name, ""))

    def fits(self, env: Mapping[str, str]) -> bool:
        """Whether a process with these variables would import the same. If not, it logs why."""
        changed = sorted(differences(self._env, env))
        for record in *self._imports.values(), *filter(None, [self._late]):
            if name := next(filter(record.depends_on, changed), None):
                reader = record.reader_of_all
                cause = f"{reader} read every variable" if reader else f"they depend on {name}"
                os.write(2, f"gpujob: importing the modules of `preload` again: {cause}\n".encode())
                return False
        return True

    def guard(self, start_cold: Callable[[str], NoReturn]) -> None:
        """Watch the imports and variables of the script that this fork is about to run."""
        pid = os.getpid()

        def check(name: str, value: str | None) -> None:
            is_at_risk = self.is_late_import_untried and os.getpid() == pid
            if is_at_risk and self._spoils_late_import(name, value):
                start_cold(f"it changed {name}, which the standby had read ahead")

        self.hints.record_assignments(check)
        _Guard(self._imports, self._packages, self.hints, start_cold)


class _Guard:
    """Checks the script's first import of each package that was imported ahead."""

    def __init__(
        self,
        imports: Mapping[str, Import],
        packages: Sequence[str],
        hints: Hints,
        start_cold: Callable[[str], NoReturn],
    ) -> None:
        self._imports, self._hints, self._start_cold = imports, hints, start_cold
        self._pending: dict[str, Import | None] = dict.fromkeys(packages)
        for record in imports.values():
            self._pending.update(dict.fromkeys(record.packages, record))
        self._env, self._path, self._cpus = dict(os.environ), [*sys.path], os.sched_getaffinity(0)
        self._pid, self._is_under_way = os.getpid(), False
        self._unwatch = watch_imports(self._check)

    def _check(self, package: str) -> None:
        if package not in self._pending:
            return
        record, changes = self._pending.pop(package), differences(self._env, os.environ)
        if record is None:
            self._hints.add_import(package, changes)
        elif self._fits(package, record, changes) and self._imports.get(package) is record:
            for name in record.packages:
                self._pending.pop(name, None)
            for name in record.uses:
                self._check(name)
            apply(record.sets)
            self._is_under_way = True
        if not self._pending:
            self._unwatch()

    def _fits(self, package: str, record: Import, changes: Changes) -> bool:
        """Whether the script may have the standby's import. If not, it gets one of its own."""
        # C code may read any variable. But a script that is under way must not begin again, and
        # only PyTorch cannot be imported a second time.
        may_restart = os.getpid() == self._pid and (
            "torch" in record.packages or not self._is_under_way
        )
        others = sorted(
            name
            for name in {*changes, *record.changes}
            if os.environ.get(name) != record.env.get(name)
            and (may_restart or record.depends_on(name))
        )
        if self._is_elsewhere(package) or (may_restart and os.sched_getaffinity(0) != self._cpus):
            self._hints.rule_out(EVERYTHING)
            others = ["sys.path or its CPUs"]
        elif others:
            self._hints.add_import(package, changes)
        else:
            return True
        if may_restart:
            self._start_cold(f"it changed {', '.join(others)} before it imported {package}")
        for name in [name for name in sys.modules if name.partition(".")[0] == package]:
            del sys.modules[name]
        return False

    def _is_elsewhere(self, package: str) -> bool:
        """Whether the script has put another package of this name first on its path."""
        if sys.path == self._path:
            return False
        now, before = (PathFinder.find_spec(package, path) for path in (sys.path, self._path))
        return (now and now.origin) != (before and before.origin)


def watch_imports(see: Callable[[str], None]) -> Callable[[], None]:
    """Call `see` with the top-level name of each import, and return what ends that.

    A finder would not do: none is asked for a module that is in `sys.modules` already.
    """
    statement, function, is_on = builtins.__import__, importlib.import_module, [True]

    def by_statement(name, globals=None, locals=None, fromlist=(), level=0):  # type: ignore[no-untyped-def]
        if is_on and not level:
            see(name.partition(".")[0])
        return statement(name, globals, locals, fromlist, level)

    def by_function(name, package=None):  # type: ignore[no-untyped-def]
        if is_on:
            see(name.partition(".")[0])
        return function(name, package)

    def unwatch() -> None:
        is_on.clear()  # Others may have kept or wrapped these functions meanwhile.
        if builtins.__import__ is by_statement:
            builtins.__import__ = statement
        if importlib.import_module is by_function:
            importlib.import_module = function

    builtins.__import__, importlib.import_module = by_statement, by_function
    return unwatch


def differences(before: Mapping[str, str], after: Mapping[str, str]) -> Changes:
    return {n: after.get(n) for n in {*before, *after} if before.get(n) != after.get(n)}


def apply(changes: Changes) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _top_level_names() -> set[str]:
    return {name.partition(".")[0] for name in sys.modules}


def _is_third_party(package: str) -> bool:
    names = getattr(sys.modules.get(package), "__dict__", {})
    return not _is_standard(file) if (file := names.get("__file__")) else "__path__" in names


def _is_standard(file: str) -> bool:
    return file.startswith((_STANDARD_LIBRARY, "<frozen ")) and "-packages/" not in file


def _caller() -> FrameType:
    """The frame that is using `os.environ`."""
    frame = sys._getframe(2)
    plumbing = ("os", "collections.abc", "_collections_abc")
    while frame.f_back and frame.f_globals.get("__name__") in plumbing:
        frame = frame.f_back
    return frame


def _package_being_imported(frame: FrameType) -> str:
    """The package whose top-level code has made the call that this frame is in."""
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).partition(".")[0]
