"""Writes an image from files of this machine, in the format of `docker save`."""

import hashlib
import io
import json
import os
import platform
import re
import subprocess
import tarfile
from dataclasses import dataclass, field
from pathlib import Path

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_BUFFER = 1 << 20


@dataclass(frozen=True)
class Link:
    target: str


@dataclass(frozen=True, eq=False)
class Layer:
    archive: bytes = field(repr=False)
    digest: str
    paths: frozenset[Path] = field(repr=False)


@dataclass
class Image:
    config: dict
    # By path in the image: a file to copy, a text, a link, or None for an empty folder.
    files: dict[Path, Path | str | Link | None] = field(default_factory=dict)
    owners: dict[Path, int] = field(default_factory=dict)  # Of the folders that are not root's.
    # What lies beneath the files. A node unpacks it once, however many images share it.
    base: Layer | None = None

    def copy(self, paths):
        """Put each file where it is on this machine, so that no path inside one needs changing."""
        self.files |= {path: path for path in paths if path.is_file()}

    def copy_libraries(self):
        """Add the shared libraries that the files so far need."""
        loadable = [
            str(source)
            for source in self.files.values()
            if isinstance(source, Path) and (".so" in source.suffixes or source.match("*bin/*"))
        ]
        # ldd fails for scripts and static programs, and carries on.
        listing = subprocess.run(["ldd", *loadable], capture_output=True, text=True).stdout
        found = {Path(os.path.normpath(path)) for path in re.findall(r"(/\S+) \(0x", listing)}
        self.copy(found - self.files.keys() - (self.base.paths if self.base else set()))

    def write(self, name, stream):
        """Write an archive that `ctr images import` stores under `name`."""
        layers = {f"{layer.digest}.tar": layer for layer in (self.base, self.layer()) if layer}
        config = {
            "os": "linux",
            "architecture": _ARCHITECTURES[platform.machine()],
            "config": self.config,
            "rootfs": {
                "type": "layers",
                "diff_ids": [f"sha256:{layer.digest}" for layer in layers.values()],
            },
        }
        manifest = {"Config": "config.json", "RepoTags": [name], "Layers": list(layers)}
        with tarfile.open(fileobj=stream, mode="w|", bufsize=_BUFFER, copybufsize=_BUFFER) as tar:
            for file_name, layer in layers.items():
                _add(tar, file_name, io.BytesIO(layer.archive))
            _add(tar, "config.json", _json(config))
            _add(tar, "manifest.json", _json([manifest]))

    def layer(self):
        """Its own files, without the base."""
        self._write_layer(stream := io.BytesIO())
        archive = stream.getvalue()
        return Layer(archive, hashlib.sha256(archive).hexdigest(), frozenset(self.files))

    def _write_layer(self, stream):
        folders = dict.fromkeys(parent for path in self.files for parent in path.parents[:-1])
        copied = {}
        with tarfile.open(fileobj=stream, mode="w", copybufsize=_BUFFER) as tar:
            for path, content in sorted((folders | self.files).items()):
                name = str(path).lstrip("/")
                if content is None:
                    mode = 0o1777 if name == "tmp" else 0o755
                    owner = self.owners.get(path, 0)
                    tar.addfile(_entry(name, type=tarfile.DIRTYPE, mode=mode, uid=owner))
                elif isinstance(content, Link):
                    tar.addfile(_entry(name, type=tarfile.SYMTYPE, linkname=content.target))
                elif isinstance(content, str):
                    _add(tar, name, io.BytesIO(content.encode()), mode=_mode(content))
                else:
                    _add_copy(tar, name, content, copied)


def _mode(text):
    return 0o755 if text.startswith("#!") else 0o644


def _add_copy(tar, name, source, copied):
    with source.open("rb") as file:
        status = os.fstat(file.fileno())
        # Python trusts its compiled files only if their sources keep their times.
        fields = {"mode": 0o755, "mtime": int(status.st_mtime)}
        # A library has several names, and must still be loaded only once.
        first = copied.setdefault((status.st_dev, status.st_ino), name)
        if first == name:
            _add(tar, name, file, **fields)
        else:
            tar.addfile(_entry(name, type=tarfile.LNKTYPE, linkname=first, **fields))


def _add(tar, name, file, **fields):
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    tar.addfile(_entry(name, size=size, **fields), file)


def _entry(name, **fields):
    entry = tarfile.TarInfo(name)
    for key, value in fields.items():
        setattr(entry, key, value)
    return entry


def _json(value):
    return io.BytesIO(json.dumps(value).encode())
