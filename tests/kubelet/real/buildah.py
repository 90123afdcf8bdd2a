"""Builds the controller's Dockerfile with no registry and no network.

Its base is this machine's Python under the name that the Dockerfile asks for, and pip there reads a
folder of wheels which this machine's pip has fetched.
"""

import hashlib
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from gpujob.local.programs import cache_folder
from tests.kubelet.real import images
from tests.kubelet.real.images import REPOSITORY

_KEPT = 8  # Results in the cache. An image takes about 170 MB.


def controller_archive(name):
    """The image as `docker save` would write it, from the cache if none of its inputs changed."""
    [base_name] = set(re.findall(r"(?m)^FROM (\S+)", (REPOSITORY / "Dockerfile").read_text()))
    wheels = wheels_of_dependencies()
    with tempfile.NamedTemporaryFile() as file:
        images.python().write(base_name, file)
        file.flush()
        base = Path(file.name)
        version = subprocess.check_output(["buildah", "--version"])
        key = _digest(name, version, base, *sorted(wheels.iterdir()), *_context())
        return _cached(key, lambda archive: build(REPOSITORY, name, archive, base, wheels))


def build(context, name, archive, base, wheels):
    with tempfile.TemporaryDirectory(dir=archive.parent) as store:
        # Its own mounts leave nothing on the host, and its own network has no way out.
        buildah = ("unshare", "--mount", "--net", "buildah", "--storage-driver=overlay")
        buildah += (f"--root={store}/root", f"--runroot={store}/run")
        options = ("--pull-never", "--isolation=chroot", f"--volume={wheels}:{images.WHEELS}:ro")
        subprocess.run([*buildah, "pull", "--quiet", f"docker-archive:{base}"], check=True)
        output = f"--tag=docker-archive:{archive}:{name}"
        subprocess.run([*buildah, "build", *options, output, context], check=True)


def _context():
    """The Dockerfile and all that it can copy."""
    rules = (REPOSITORY / ".dockerignore").read_text().splitlines()
    assert rules[0] == "*", "Only a list of what to let in says what the image depends on"
    for name in ["Dockerfile", ".dockerignore", *(rule[1:] for rule in rules if rule[0] == "!")]:
        [entry] = REPOSITORY.glob(name)
        for path in sorted([entry, *entry.rglob("*")]):
            if path.is_file() and "__pycache__" not in path.parts:
                yield from (str(path.relative_to(REPOSITORY)), path)


def wheels_of_dependencies():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    needed = [*project["build-system"]["requires"], *project["project"]["dependencies"]]
    constraints = REPOSITORY / "constraints.txt"
    pip = (sys.executable, "-m", "pip", "download", "--quiet", f"--constraint={constraints}")
    return _cached(
        _digest(sys.version, needed, constraints),
        # The base image has no compiler, and neither has the real one.
        lambda folder: subprocess.run(
            [*pip, "--only-binary=:all:", f"--dest={folder}", *needed], check=True
        ),
    )


def _digest(*inputs):
    digest = hashlib.sha256()
    for part in (Path(__file__), *inputs):
        content = part.read_bytes() if isinstance(part, Path) else repr(part).encode()
        digest.update(hashlib.sha256(content).digest())
    return digest.hexdigest()[:16]


def _cached(key, make):
    """The file or folder that `make` writes. It appears by one rename, so it is always whole."""
    folder = cache_folder() / "test-images"
    folder.mkdir(parents=True, exist_ok=True)
    entry = folder / key
    if not entry.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as staging:
            made = Path(staging, key)
            made.mkdir()
            make(made / "result")
            if not entry.exists():  # Another run may have been quicker.
                made.rename(entry)
    entry.touch()
    for unused in sorted(folder.iterdir(), key=lambda path: path.stat().st_mtime)[:-_KEPT]:
        shutil.rmtree(unused, ignore_errors=True)
    return entry / "result"
