"""What each image holds. They stand in for those of a registry, which may be out of reach."""

import subprocess
import sys
import sysconfig
from functools import cache
from importlib import metadata
from pathlib import Path

from tests.kubelet.real.archive import Image, Link

REPOSITORY = Path(__file__).parents[3]
BUSYBOX = Path("/bin/busybox")
PACKAGES = Path(sysconfig.get_path("purelib"))  # With PyTorch.
WHEELS = "/wheels"  # Where pip looks, in the image of Python.

_LIBRARIES = Path("/lib", sysconfig.get_config_var("MULTIARCH"))
# What a wheel may expect of any Linux, beside the libraries that Python itself loads.
_MANYLINUX = ("libdl", "libgcc_s", "libpthread", "librt", "libstdc++", "libutil")
_TORCHRUN = "#!/usr/local/bin/python\nfrom torch.distributed.run import main\nmain()\n"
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
    files = {Path("/etc/pip.conf"): f"[global]\nno-index = yes\nfind-links = {WHEELS}\n"}
    return Image({"Env": ["PATH=/usr/local/bin:/bin"]}, files, base=_python_layer())


@cache
def _python_layer():
    image = busybox()
    interpreter = Path(sys.executable).resolve()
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
        Path("/usr/local/bin/python3"): Link(str(interpreter)),
    }
    return image.layer()


def pytorch(example):
    """It needs PACKAGES mounted at /packages, which is a minute quicker than holding them."""
    image = _with_example(python(), example)
    image.config["Env"] += ["PYTHONPATH=/packages"]
    image.files[Path("/bin/torchrun")] = _TORCHRUN
    return image


@cache
def mpi(example, prefix):
    image = _with_example(busybox(), example)
    image.config["Env"] = [f"PATH={prefix / 'bin'}:/bin"]
    image.copy(path for path in prefix.rglob("*") if _is_needed(path.relative_to(prefix)))
    image.files[prefix / "var/empty"] = None  # sshd confines itself there.
    image.files[Path("/etc/passwd")] += "trainer:*:1000:1000::/home/trainer:/bin/sh\n"
    image.files[Path("/home/trainer")] = None
    image.owners[Path("/home/trainer")] = 1000
    image.copy_libraries()
    return image


def _with_example(image, example):
    image.config["WorkingDir"] = "/job"
    image.files |= {Path("/job", file.name): file for file in example.iterdir() if file.is_file()}
    return image


def _add_standard_library(image):
    for entry in Path(sysconfig.get_path("stdlib")).iterdir():
        if entry.name not in ("site-packages", "test", "idlelib", "tkinter"):
            image.copy(path for path in [entry, *entry.rglob("*")] if _is_needed(Path(path.name)))


def _is_needed(path):
    """Leaves out the bulk that only a compiler or a reader would open."""
    unused = {"include", "test", "tests", "man", "doc", "terminfo", "conda-meta"}
    optimised = ".opt-" in path.name
    return path.suffix != ".a" and not optimised and unused.isdisjoint(path.parts)
