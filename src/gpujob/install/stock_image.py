"""Runs the controller on a stock Python image, for an installation that has no image of its own.

This very gpujob travels in ConfigMaps. An init container unpacks it, and installs the packages of
`requirements.txt`, which pins them by hash.
"""

import base64
import gzip
import hashlib
import io
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata as installed
from importlib.resources import files
from importlib.resources.abc import Traversable
from urllib.parse import urlsplit

from gpujob.api.model import Object, fingerprint
from gpujob.api.names import GROUP
from gpujob.install.deployment import NAME, metadata
from gpujob.install.values import InvalidValues

PYTHON_IMAGE = "python:3.11-slim"
LABEL = f"{GROUP}/stock-image"
"""On the ConfigMaps and the Secret, so that those of earlier versions can be found."""

# As base64, this fits the annotation of 256 KiB in which `kubectl apply` repeats an object.
_PART_BYTES = 180 << 10
_PARTS, _FOLDER = "/gpujob/parts", "/gpujob/installed"
_PARTS_VOLUME = "gpujob-parts"
# It starts afresh, since the volume outlasts a try that failed.
_INSTALL = f"""\
cd {_FOLDER}
rm -rf packages tmp
mkdir packages tmp
cat {_PARTS}/* | tar -xzmf - -C packages
HOME=$PWD/tmp TMPDIR=$PWD/tmp python -m pip install --quiet --disable-pip-version-check \\
  --no-cache-dir --retries=2 --only-binary=:all: --no-deps --require-hashes \\
  --target=packages --requirement=packages/gpujob/install/requirements.txt
python -m compileall -q packages/gpujob
rm -rf tmp
"""


@dataclass(frozen=True)
class StockImage:
    """Where the pod gets Python and its packages."""

    image: str = PYTHON_IMAGE
    index_url: str = field(default="", repr=False)  # Either may hold a password.
    proxy: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        for name, url in (("the index", self.index_url), ("the proxy", self.proxy)):
            if url and not _host(url):
                raise InvalidValues(f"{name} must be a URL that starts with http:// or https://")

    def objects(self, namespace: str) -> Iterator[Object]:
        """The ConfigMaps that carry gpujob, and the Secret with pip's settings if there are any.

        Each is named after its content, so an upgrade takes nothing from the pods that run.
        """

        def named(kind: str, name: str) -> Object:
            identity = metadata(name, namespace)
            identity["labels"][LABEL] = "true"
            return {"apiVersion": "v1", "kind": kind, "metadata": identity}

        for name, part in self._parts.items():
            yield named("ConfigMap", name) | {"binaryData": {"part": _base64(part)}}
        if settings := self._pip_settings:
            data = {name: _base64(value.encode()) for name, value in settings.items()}
            yield named("Secret", self._secret) | {"data": data}

    def adapt(self, deployment: Object) -> None:
        """Make the controller's Deployment install gpujob first, and run that."""
        deployment["spec"]["revisionHistoryLimit"] = 2  # Each revision keeps its ConfigMaps.
        pod = deployment["spec"]["template"]["spec"]
        [controller] = pod["containers"]
        controller["image"] = self.image
        sources = [
            {"configMap": {"name": name, "items": [{"key": "part", "path": f"{number:02}"}]}}
            for number, name in enumerate(self._parts)
        ]
        pod["volumes"] = [
            *pod.get("volumes", ()),
            {"name": _PARTS_VOLUME, "projected": {"sources": sources}},
            {"name": "gpujob-installed", "emptyDir": {}},
        ]
        mounts = controller.get("volumeMounts", ())
        folder = {"name": "gpujob-installed", "mountPath": _FOLDER}
        # With the controller's variables and volumes, which can give pip a certificate authority.
        shared = ("image", "imagePullPolicy", "env", "resources", "securityContext")
        installer = {key: controller[key] for key in shared if key in controller} | {
            "name": "install",
            "command": ["sh", "-ec", _INSTALL],
            "volumeMounts": [*mounts, folder, {"name": _PARTS_VOLUME, "mountPath": _PARTS}],
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        if self._pip_settings:
            installer["envFrom"] = [{"secretRef": {"name": self._secret}}]
        pod["initContainers"] = [installer]
        controller.setdefault("command", ["python", "-m", "gpujob"])
        path = {"name": "PYTHONPATH", "value": f"{_FOLDER}/packages"}
        controller["env"] = [path, *controller.get("env", ())]
        controller["volumeMounts"] = [*mounts, folder | {"readOnly": True}]

    @cached_property
    def _parts(self) -> dict[str, bytes]:
        archive = _archive()
        digest = hashlib.sha256(archive).hexdigest()[:16]
        return {
            f"{NAME}-{digest}-{number}": archive[start : start + _PART_BYTES]
            for number, start in enumerate(range(0, len(archive), _PART_BYTES))
        }

    @property
    def _pip_settings(self) -> dict[str, str]:
        settings = {"PIP_INDEX_URL": self.index_url, "PIP_PROXY": self.proxy}
        if urlsplit(self.index_url).scheme == "http":  # Or pip ignores it. The hashes protect us.
            settings["PIP_TRUSTED_HOST"] = _host(self.index_url)
        return {name: value for name, value in settings.items() if value}

    @property
    def _secret(self) -> str:
        """The name of the Secret with pip's settings.

        Its hash leaves the passwords out, or whoever sees the pod could test guesses.
        """
        public = [(_host(url), urlsplit(url).path) for url in (self.index_url, self.proxy)]
        return f"{NAME}-index-{fingerprint(public)}"


def is_stock(deployment: Object) -> bool:
    """Whether the controller's Deployment has been adapted to a stock image."""
    volumes = deployment["spec"]["template"]["spec"].get("volumes", ())
    return any(volume["name"] == _PARTS_VOLUME for volume in volumes)


def _host(url: str) -> str:
    """The host and port of an HTTP URL, or nothing if it is none."""
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return ""
    return parts.netloc.rpartition("@")[2] if is_sound else ""


def _archive() -> bytes:
    """The package that is running. The same files give the same bytes."""
    version = installed.version("gpujob")
    record = f"Metadata-Version: 2.1\nName: gpujob\nVersion: {version}\n".encode()
    contents = dict(_walk(files("gpujob"), "gpujob"))
    contents[f"gpujob-{version}.dist-info/METADATA"] = record
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, content in sorted(contents.items()):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return gzip.compress(packed.getvalue(), compresslevel=6, mtime=0)


def _walk(folder: Traversable, path: str) -> Iterator[tuple[str, bytes]]:
    for entry in folder.iterdir():
        if entry.name.startswith(".") or entry.name == "__pycache__":
            continue
        if f"{path}/{entry.name}" == "gpujob/ui":  # The controller serves no dashboard.
            continue
        if entry.is_dir():
            yield from _walk(entry, f"{path}/{entry.name}")
        else:
            yield f"{path}/{entry.name}", entry.read_bytes()


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
