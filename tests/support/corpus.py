"""Outside data for conformance tests, which is not part of the repository."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pytest

_REPOSITORY = Path(__file__).resolve().parents[2]


def corpus_folder() -> Path:
    """The folder named by GPUJOB_CORPUS. A relative path starts at the repository's root."""
    return (_REPOSITORY / (os.environ.get("GPUJOB_CORPUS") or "../shared/corpus")).resolve()


def corpus_params(
    relative: str, load: Callable[[Path], Iterable[tuple[str, object]]]
) -> Iterator[object]:
    """A pytest param, marked `corpus`, for each (id, value) that `load` finds at `relative`.

    Where that file or folder is absent there is one skipped param, so that the report says so.
    """
    path = corpus_folder() / relative
    if not path.exists():
        skip = pytest.mark.skip(reason=f"{path} is absent: set GPUJOB_CORPUS to the corpus")
        yield pytest.param(None, id="no-corpus", marks=[pytest.mark.corpus, skip])
        return
    for name, value in load(path):
        yield pytest.param(value, id=name, marks=pytest.mark.corpus)


def corpus_files(relative: str, pattern: str = "*") -> Iterator[object]:
    """A pytest param holding the path of each file under `relative` that matches `pattern`."""

    def load(folder: Path) -> Iterator[tuple[str, Path]]:
        for file in sorted(folder.rglob(pattern)):
            if file.is_file():
                yield file.relative_to(folder).as_posix(), file

    return corpus_params(relative, load)
