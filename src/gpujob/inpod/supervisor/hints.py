"""What a pod's attempts have shown of the variables that its ranks get, for the next standby.

The hints are lines of JSON in one file, to which every fork appends.
"""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Optional

Changes = dict[str, Optional[str]]
"""Variables with their new values. None stands for one that was removed."""

EVERYTHING = "*"
"""Stands for every module, in `rule_out`."""

_MOST_VALUES = 3  # Of one variable, in one process.
_ASSIGNMENT = re.compile(
    r"environb?\s*(\[.*\]\s*[+|]?=[^=]|\|=|\.\s*(setdefault|update|pop|clear)\b)"
    r"|del\s+(os\.)?environ|putenv|unsetenv|load_dotenv"
)
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(.+)", re.MULTILINE)


class Hints:
    def __init__(self, file: Path) -> None:
        self._file = file

    def add_import(self, package: str, changes: Changes) -> None:
        """Record which variables the script had changed when it imported the package."""
        self._add("import", package, changes)

    def rule_out(self, module: str) -> None:
        self._add("never", module, None)

    def add_worker_count(self, count: int) -> None:
        self._add("workers", "", count)

    def worker_count(self) -> int | None:
        """How many workers torchrun last started in this pod, if it has started any."""
        return dict(self._read("workers")).get("")

    def carry_over(self) -> None:
        """For new code, keep the workers' count and the imports, which it may overrule."""
        earlier, count = dict([*self._read("earlier"), *self._read("import")]), self.worker_count()
        self._file.unlink(missing_ok=True)
        if count:
            self.add_worker_count(count)
        for package, changes in earlier.items():
            self._add("earlier", package, changes)

    def is_ruled_out(self, module: str) -> bool:
        return any(name == module for name, _ in self._read("never"))

    def record_assignments(self, check: Callable[[str, str | None], None]) -> None:
        """From now on, keep the values that this process gives to variables, and check each."""
        putenv, unsetenv, counts = os.putenv, os.unsetenv, Counter[str]()

        def record(name: Any, value: Any) -> None:
            name, value = os.fsdecode(name), None if value is None else os.fsdecode(value)
            counts[name] += 1
            if counts[name] <= _MOST_VALUES:
                self._add("set", name, value)
            check(name, value)

        def put(name: Any, value: Any, /) -> None:
            putenv(name, value)
            record(name, value)

        def unset(name: Any, /) -> None:
            unsetenv(name)
            record(name, None)

        os.putenv, os.unsetenv = put, unset  # `os.environ` calls these.

    def assignments(self) -> Iterator[tuple[str, str | None]]:
        return self._read("set")

    def plan(self, packages: Sequence[str], script: Path | None) -> dict[str, Changes] | None:
        """What to import ahead, in order, each with the changes that the script makes before it.

        It is empty if the script must first show what those are, and None if they keep differing,
        as between ranks, so that no one import can serve.
        """
        seen: dict[str, Changes] = {}
        for package, changes in self._read("import"):
            if seen.setdefault(package, changes) != changes:
                return None
        seen = dict(self._read("earlier")) | seen
        if self.is_ruled_out(EVERYTHING):
            return None
        if not seen and script and _sets_variables_first(script, packages, set()):
            return {}
        # Any other package that was seen is a dependency, which the script imports before them.
        order = [*(name for name in seen if name not in packages), *packages]
        return {name: seen.get(name, {}) for name in order}

    def _add(self, kind: str, name: str, value: object) -> None:
        with suppress(OSError), self._file.open("ab", buffering=0) as file:
            file.write(json.dumps([kind, name, value]).encode() + b"\n")

    def _read(self, wanted: str) -> Iterator[tuple[str, Any]]:
        with suppress(OSError, ValueError):
            for kind, name, value in map(json.loads, self._file.read_bytes().splitlines()):
                if kind == wanted:
                    yield name, value


def _sets_variables_first(file: Path, packages: Sequence[str], seen: set[Path]) -> bool:
    """Whether a script seems to set variables before it imports these packages.

    The project's files that it imports count too. Such a script is not given the imports on trust,
    since starting it again would repeat whatever else it had done by then.
    """
    if file in seen or not file.is_file() or not os.access(file, os.R_OK):
        return False
    seen.add(file)
    first = "torch" if "torch" in packages else "|".join(packages)
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    text = re.split(rf"(?m)^(?:import|from)[ \t]+(?:{first})\b", text)[0]
    if _ASSIGNMENT.search(text):
        return True
    modules = (
        folder.joinpath(*parts[:length])
        for parent, names in _IMPORT.findall(text)
        for name in re.findall(r"[\w.]+", names)
        for parts in [[part for part in f"{parent}.{name}".split(".") if part]]
        for length in range(1, len(parts) + 1)
        for folder in (file.parent, Path())
    )
    files = (each for path in modules for each in (path / "__init__.py", Path(f"{path}.py")))
    return any(_sets_variables_first(each, packages, seen) for each in files)
