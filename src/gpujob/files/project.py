"""Reads `[tool.gpujob]` from a project's pyproject.toml."""

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path

from gpujob.api.model import Object
from gpujob.api.validation.document import suggestion
from gpujob.files.errors import FileError, Unreadable, with_cause, with_location
from gpujob.files.sources import read_text


class _TypedFloat(float):
    """A number that prints as it was typed, so that `3.10` does not reach a job as `3.1`."""

    def __init__(self, text: str) -> None:
        self._text = str(text).replace("_", "")

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True)
class Settings:
    """A project's `[tool.gpujob]`."""

    file: Path
    values: Object
    """As written. The keys are the flags of `gpujob run`, without their dashes."""

    def mistake(self, key: str, message: str) -> FileError:
        return FileError(with_location(str(self.file), None, f"tool.gpujob.{key}: {message}"))

    def unknown(self, key: str, known: list[str]) -> FileError:
        return self.mistake(key, f"`gpujob run` has no such flag{suggestion(key, known)}")


def project_settings(folder: str | os.PathLike[str] = ".") -> Settings | None:
    """Read the nearest pyproject.toml, here or above, that has the table. Raises `FileError`."""
    start = Path(folder).absolute()
    for file in (step / "pyproject.toml" for step in (start, *start.parents)):
        try:
            # Another tool's file must not stop `gpujob run`, however broken it is.
            if not os.access(file, os.R_OK) or not file.is_file() or not _mentions_us(file):
                continue
            tools = tomllib.loads(text := read_text(str(file)), parse_float=_TypedFloat).get("tool")
        except Unreadable as error:
            raise FileError(with_location(str(file), error.line, str(error))) from None
        except tomllib.TOMLDecodeError as error:
            raise FileError(with_location(str(file), None, with_cause(str(error), text))) from None
        values = tools.get("gpujob") if isinstance(tools, dict) else None
        if isinstance(values, dict):
            return Settings(file, values)
        if values is not None:
            raise FileError(with_location(str(file), None, "tool.gpujob must be a table"))
    return None


def _mentions_us(file: Path) -> bool:
    return b"gpujob" in file.read_bytes().replace(b"\0", b"")  # In UTF-16 as well.
