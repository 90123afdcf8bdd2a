"""What each image holds. They stand in for the Dockerfiles, since there may be no Docker."""

import re
import subprocess
import sys
import sysconfig
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

import gpujob
from tests.node.real.archive import Image, Link

REPOSITORY = Path(__file__).parents[3]
BUSYBOX = Path("/bin/busybox")

_PYTHON_PATH = f"PATH={Path(sys.executable).parent}:/bin"
_USERS = "root:x:0:0::/root:/bin/sh\nsshd:x:100:100::/var/empty:/bin/false\n"


def busybox():
    applets = subprocess.check_output([BUSYBOX, "--list"], text=True).split()
    files = {Path("/bin", name): Link("busybox") for name in applets}
    files |= {BUSYBOX: BUSYBOX, Path("/etc/passwd"): _USERS}
    files |= dict.fromkeys(map(Path, ["/root", "/tmp", "/var/empty"]))
    return Image({"Env": ["PATH=/bin"], "Cmd": ["sh"]}, files)


def sandbox():
    return Image({"Entrypoint": [str(BUSYBOX), "sleep", "inf"]}, {BUSYBOX: BUSYBOX})


def controller():
    """Python and the packages that the Dockerfile keeps, and nothing of the tests'."""
    image = Image({"Env": [_PYTHON_PATH], "Entrypoint": ["gpujob"], "User": "65532:65532"})
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    [removed] = re.findall(r"pip uninstall --yes (.*)", (REPOSITORY / "Dockerfile").read_text())
    # An editable install's record of its dependencies may be older than that file.
    _add_python(image, "gpujob", *project["dependencies"], without=removed.split())
    image.copy(Path(gpujob.__file__).parent.rglob("*"))  # An editable install lists none of them.
    image.copy_libraries()
    return image


def pytorch(example):
    image = _job(example, _PYTHON_PATH)
    _add_python(image, "torch", "numpy")
    image.copy_libraries()
    return image


def mpi(example, prefix):
    image = _job(example, f"PATH={prefix / 'bin'}:/bin")
    image.copy(path for path in prefix.rglob("*") if _is_needed(path.relative_to(prefix)))
    image.files[prefix / "var/empty"] = None  # sshd confines itself there.
    image.copy_libraries()
    return image


def _job(example, path):
    image = busybox()
    image.config = {"Env": [path], "WorkingDir": "/job"}
    image.files |= {Path("/job", file.name): file for file in example.iterdir() if file.is_file()}
    return image


def _add_python(image, *requirements, without=()):
    programs = Path(sys.executable).parent
    image.copy([*programs.glob("python*"), Path(sys.prefix, "pyvenv.cfg")])
    for entry in Path(sysconfig.get_path("stdlib")).iterdir():
        if entry.name not in ("site-packages", "test", "idlelib", "tkinter"):
            image.copy(path for path in [entry, *entry.rglob("*")] if _is_needed(Path(path.name)))
    for distribution in _with_dependencies(requirements):
        needed = filter(_is_needed, () if distribution.name in without else distribution.files)
        image.copy(Path(distribution.locate_file(file)).resolve() for file in needed)


def _is_needed(path):
    """Leaves out the bulk that only a compiler or a reader would open."""
    unused = {"include", "test", "tests", "man", "doc", "terminfo", "conda-meta"}
    optimised = ".opt-" in path.name
    return path.suffix != ".a" and not optimised and unused.isdisjoint(path.parts)


def _with_dependencies(requirements):
    found, wanted = {}, list(requirements)
    while wanted:
        requirement = Requirement(wanted.pop())
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        distribution = metadata.distribution(requirement.name)
        if distribution.name not in found:
            found[distribution.name] = distribution
            wanted += distribution.requires or ()
    return found.values()
