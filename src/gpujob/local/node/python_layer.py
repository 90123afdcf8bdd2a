"""A container's own layer over the user's Python environment, in which its installs go.

The layer is a virtual environment that starts empty and also imports from the user's. Variables
alone put it in front, and pip and uv then install into it. pip never uninstalls what is outside the
environment that it runs in, so an upgrade only hides the user's version.
"""

import ensurepip
import importlib.util
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path

# Set by the user for their own environment, these would send an install back there.
_REDIRECTIONS = (
    "PIP_PREFIX",
    "PIP_PYTHON",
    "PIP_ROOT",
    "PIP_TARGET",
    "PIP_USER",
    "UV_PROJECT_ENVIRONMENT",
    "UV_PYTHON",
    "UV_SYSTEM_PYTHON",
)
_SCRIPTS = Path(sys.executable).parent
_VERSION = sysconfig.get_python_version()
_PIP = b"import runpy\nrunpy.run_module('pip', run_name='__main__', alter_sys=True)\n"
# An installed script starts with its interpreter, or with a line of shell if that has a space.
_INTERPRETER = re.compile(rb"#!(?:/bin/sh\n'''exec' [\"']?)?(/[^\n]*?)/python[\d.]*(?=[\s\"'])")
_UV_SYSTEM = re.compile(r"--system(?![-\w])|UV_SYSTEM_PYTHON")


def create(folder: Path, seen_at: Path) -> None:
    """Make an empty layer in `folder`, which the container knows as `seen_at`."""
    python = Path(sys.executable).resolve()
    scripts = folder / "bin"
    packages = _packages(folder)
    for made in scripts, packages:
        made.mkdir(parents=True, exist_ok=True)
    # Python takes any word but "true" as a no, while pip looks for "false". So the base
    # interpreter's packages stay hidden, and yet `pip install --user` works as in an image.
    settings = f"home = {python.parent}\nversion = {sys.version.split()[0]}\n"
    (folder / "pyvenv.cfg").write_bytes(
        os.fsencode(f"{settings}include-system-site-packages = no\n")
    )
    additions = "".join(f"; site.addsitedir({path!a})" for path in _import_folders())
    (packages / "gpujob.pth").write_text(f"import site; site.ENABLE_USER_SITE = True{additions}\n")
    for name in "python", "python3", f"python{_VERSION}":
        (scripts / name).unlink(missing_ok=True)
        (scripts / name).symlink_to(python)
    # `torchrun` and the like name the user's interpreter, which would not see the layer.
    for name, body in {"pip": _PIP, "pip3": _PIP, **_users_scripts()}.items():
        (scripts / name).write_bytes(b"#!%s\n%s" % (bytes(seen_at / "bin" / "python"), body))
        (scripts / name).chmod(0o755)


def run_at_start(folder: Path, source: str) -> None:
    """Have every Python of the layer in `folder` run this code first."""
    (_packages(folder) / "gpujob_start.py").write_text(source, encoding="utf-8")
    (_packages(folder) / "gpujob_start.pth").write_text("import gpujob_start\n")


def activated(variables: Mapping[str, str], layer: Path) -> dict[str, str]:
    """Return the user's variables, changed so that the layer is the Python environment."""
    # gpujob's own folder comes next, for its other programs, even where it is not activated.
    path = [str(layer / "bin"), str(_SCRIPTS), *os.get_exec_path(variables)]
    return {name: value for name, value in variables.items() if name not in _REDIRECTIONS} | {
        "PATH": os.pathsep.join(dict.fromkeys(path)),
        "VIRTUAL_ENV": str(layer),
        "PYTHONUSERBASE": str(layer),
    }


def uv_variables(asked: Iterable[str], layer: Path) -> dict[str, str]:
    """Return the variables that make the layer uv's "system" Python, if the container wants that.

    `asked` is its command and variables. Set always, UV_PYTHON would overrule an environment that
    the container makes and activates for itself.
    """
    wants_system = any(map(_UV_SYSTEM.search, asked))
    python = {"UV_PYTHON": str(layer / "bin" / "python")} if wants_system else {}
    return {"UV_LINK_MODE": "copy", **python}  # Its cache is on another mount.


def users_environments() -> set[Path]:
    """List the folders that pip, uv or conda would change if told to go past the layer."""
    active = (os.environ.get(name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX"))
    on_path = (Path(entry).parent for entry in os.get_exec_path())
    prefixes = (sys.prefix, sys.base_prefix, site.getuserbase(), *active, *on_path)
    found = set()
    for prefix in {Path(each) for each in prefixes if each and Path(each).is_absolute()}:
        if packages := [*prefix.glob("lib/python3*/*-packages")]:
            found |= {*packages, prefix / "bin", prefix / "conda-meta"}
    return {folder.resolve() for folder in found if os.access(folder, os.W_OK)}


def _packages(folder: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))


def _import_folders() -> Iterator[str]:
    """Yield the user's package folders, in the order in which this interpreter searches them."""
    known = {*site.getsitepackages(), site.getusersitepackages()}
    yield from (entry for entry in sys.path if entry in known)
    if importlib.util.find_spec("pip") is None:  # uv makes environments without it.
        yield from map(str, Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl"))


def _users_scripts() -> dict[str, bytes]:
    """Return the user's installed Python scripts by name, each without its first line."""
    installed = {str(_SCRIPTS), sysconfig.get_path("scripts"), f"{site.getuserbase()}/bin"}
    scripts: dict[str, bytes] = {}
    for folder in (_SCRIPTS, *(Path(entry) for entry in os.get_exec_path() if entry in installed)):
        if folder.is_dir():
            scripts = _scripts_in(folder, folder.stat().st_mtime_ns) | scripts
    return scripts


@lru_cache(maxsize=8)
def _scripts_in(folder: Path, _changed_at: int) -> dict[str, bytes]:
    scripts = {}
    for path in folder.iterdir():
        if path.is_file() and os.access(path, os.R_OK | os.X_OK):
            with path.open("rb") as file:
                named = _INTERPRETER.match(start := file.read(4096))
                if named and Path(os.fsdecode(named[1])).resolve() == _SCRIPTS.resolve():
                    scripts[path.name] = (start + file.read()).partition(b"\n")[2]
    return scripts
