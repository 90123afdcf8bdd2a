"""What each image holds. They stand in for those of a registry, which may be out of reach."""

import subprocess
import sys
import sysconfig
from importlib import metadata
from importlib.util import cache_from_source
from pathlib import Path

from packaging.requirements import Requirement

from tests.kubelet.real.archive import Image, Link

REPOSITORY = Path(__file__).parents[3]
BUSYBOX = Path("/bin/busybox")
WHEELS = "/wheels"  # Where pip looks, in the image of Python.

_LIBRARIES = Path("/lib", sysconfig.get_config_var("MULTIARCH"))
# What a wheel may expect of any Linux, beside the libraries that Python itself loads.
_MANYLINUX = ("libdl", "libgcc_s", "libpthread", "librt", "libstdc++", "libutil")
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


def python():
    """Stands in for the official image: Python and pip, on BusyBox in place of Debian."""
    image = busybox()
    interpreter = Path(sys.executable).resolve()
    image.config = {"Env": ["PATH=/usr/local/bin:/bin"]}
    image.copy([interpreter])
    _add_standard_library(image)
    image.copy(path for name in _MANYLINUX for path in _LIBRARIES.glob(f"{name}.so.?"))
    image.copy_libraries()

    where = [interpreter, "-c", "import site; print(site.getsitepackages()[0])"]
    packages = Path(subprocess.check_output(where, text=True).strip())
    pip = metadata.distribution("pip")
    files = {packages / file: file.locate() for file in pip.files if file.parts[0] != ".."}
    image.files |= {path: source for path, source in files.items() if source.is_file()}
    image.files |= {
        Path("/usr/local/bin/python"): Link(str(interpreter)),
        Path("/etc/pip.conf"): f"[global]\nno-index = yes\nfind-links = {WHEELS}\n",
    }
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
    image.files[Path("/etc/passwd")] += "trainer:*:1000:1000::/home/trainer:/bin/sh\n"
    image.files[Path("/home/trainer")] = None
    image.owners[Path("/home/trainer")] = 1000
    image.copy_libraries()
    return image


def _job(example, path):
    image = busybox()
    image.config = {"Env": [path], "WorkingDir": "/job"}
    image.files |= {Path("/job", file.name): file for file in example.iterdir() if file.is_file()}
    return image


def _add_python(image, *requirements):
    programs = Path(sys.executable).parent
    image.copy([*programs.glob("python*"), Path(sys.prefix, "pyvenv.cfg")])
    _add_standard_library(image)
    for distribution in _with_dependencies(requirements):
        needed = filter(_is_needed, distribution.files)
        files = [Path(distribution.locate_file(file)).resolve() for file in needed]
        image.copy(files)
        # pip lists only the files that it compiled itself.
        image.copy(Path(cache_from_source(file)) for file in files if file.suffix == ".py")


def _add_standard_library(image):
    for entry in Path(sysconfig.get_path("stdlib")).iterdir():
        if entry.name not in ("site-packages", "test", "idlelib", "tkinter"):
            image.copy(path for path in [entry, *entry.rglob("*")] if _is_needed(Path(path.name)))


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
