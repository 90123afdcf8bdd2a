"""The files of claims, which outlive every local cluster and are shared by all of them.

A claim's files are in `claims/<namespace>/<name>` under the user's state folder. Its spec is kept
beside them, so that a later cluster can make the same claim again.
"""

import contextlib
import json
import re
from pathlib import Path
from typing import Any

from gpujob.local import folders

_SPECS = ".specs"
_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NAMESPACE, _NAME = re.compile(_LABEL), re.compile(rf"{_LABEL}(\.{_LABEL})*")
# For a claim that nobody has described. The size is only a number: a folder has no limit.
DEFAULT_SPEC = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Ti"}}}


def claims_folder() -> Path:
    """Return the folder that holds the files of local claims, as `<namespace>/<name>`."""
    return folders.state_folder() / "claims"


def folder_of(namespace: str, name: str) -> Path:
    return claims_folder() / namespace / name


def prepare() -> None:
    """Make the store, which only the user may enter."""
    claims_folder().mkdir(0o700, parents=True, exist_ok=True)


def add(namespace: str, name: str, spec: dict[str, Any]) -> bool:
    """Store a claim's spec and make its folder. Return whether the folder is new."""
    prepare()
    _spec_file(namespace, name).parent.mkdir(parents=True, exist_ok=True)
    unbound = {key: value for key, value in spec.items() if key != "volumeName"}
    _spec_file(namespace, name).write_text(json.dumps(unbound))
    try:
        folder_of(namespace, name).mkdir()
    except FileExistsError:
        return False
    return True


def remove(namespace: str, name: str) -> None:
    folders.remove(folder_of(namespace, name))
    _spec_file(namespace, name).unlink(missing_ok=True)


def stored() -> list[tuple[str, str]]:
    """List the namespace and name of each claim that has a folder."""
    return sorted(
        (folder.parent.name, folder.name)
        for folder in claims_folder().glob("*/*")
        if _NAMESPACE.fullmatch(folder.parent.name)
        and _NAME.fullmatch(folder.name)
        and folder.is_dir()
    )


def manifest(namespace: str, name: str) -> dict[str, Any]:
    """Return the claim to create for this folder, as it was last described."""
    spec = DEFAULT_SPEC
    with contextlib.suppress(OSError, ValueError):
        spec = json.loads(_spec_file(namespace, name).read_text())
    return {"metadata": {"namespace": namespace, "name": name}, "spec": spec}


def _spec_file(namespace: str, name: str) -> Path:
    return claims_folder() / namespace / _SPECS / name
