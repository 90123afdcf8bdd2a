"""A pod's volumes, as folders on the host."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from gpujob.kube import CONFIG_MAPS, SECRETS, Client, Resource
from gpujob.local.node.claims import claimed_folder
from gpujob.local.node.downward import field_value, resource_value
from gpujob.local.node.environment import expand
from gpujob.local.node.objects import FileSource, HostPath, Pod, PodVolume, VolumeFile, VolumeMount
from gpujob.local.node.sources import Sources, Unavailable
from gpujob.local.node.unhonoured import TOKEN_VOLUME_PREFIX

_Content = tuple[bytes, int]  # A file's bytes and its mode.


@dataclass(frozen=True)
class Mount:
    source: Path
    target: Path
    read_only: bool = False


class Volumes:
    def __init__(self, client: Client, namespace: str, disk: Path, memory: Path) -> None:
        self._client = client
        self._sources = Sources(client, namespace)
        self._disk = disk
        self._memory = memory
        self._folders: dict[str, Path] = {}
        self._read_only: set[str] = set()
        self._written: dict[str, dict[str, _Content]] = {}
        self._syncing = asyncio.Lock()  # So that an older read cannot overwrite a newer one.

    async def sync(self, pod: Pod, rewrite: Callable[[PodVolume, bytes], bytes]) -> None:
        """Make every volume exist, with up-to-date files. Raises Unavailable."""
        async with self._syncing:
            # All folders come first, since a rewritten file may name any of them.
            for volume in _volumes_of(pod):
                with _naming(volume):
                    if volume.name not in self._folders:
                        self._folders[volume.name] = await self._create(volume, pod.namespace)
            self._sources.forget_mutable()
            for volume in filter(lambda each: any(_parts(each)), _volumes_of(pod)):
                with _naming(volume):
                    files = (await _contents(volume, pod, self._sources)).items()
                    rewritten = {
                        path: (rewrite(volume, data), mode) for path, (data, mode) in files
                    }
                    self._write(volume.name, rewritten)

    def mounts(
        self, wanted: Iterable[VolumeMount], variables: Mapping[str, str]
    ) -> Iterator[Mount]:
        for mount in wanted:
            if mount.name not in self._folders:
                continue
            inside = Path(expand(mount.sub_path_expr, variables) or mount.sub_path)
            if inside.is_absolute() or ".." in inside.parts:
                raise Unavailable(f'the subPath "{inside}" leads out of its volume')
            source = self._folders[mount.name] / inside
            if not source.exists():
                source.mkdir(parents=True)
            read_only = mount.read_only or mount.name in self._read_only
            yield Mount(source, Path(mount.mount_path), read_only)

    async def _create(self, volume: PodVolume, namespace: str) -> Path:
        if volume.host_path:
            return _host_path(volume.host_path)
        if claim := volume.persistent_volume_claim:
            if claim.read_only:
                self._read_only.add(volume.name)
            return _host_path(await claimed_folder(self._client, namespace, claim.claim_name))
        # A ConfigMap or a Secret is read-only, as on a cluster. So is the stand-in for a kind
        # such as NFS, because what a pod wrote there would be lost with the pod.
        if volume.empty_dir is None and volume.ephemeral is None:
            self._read_only.add(volume.name)
        on_disk = volume.name not in self._read_only and not (
            volume.empty_dir and volume.empty_dir.medium
        )
        folder = (self._disk if on_disk else self._memory) / "volumes" / volume.name
        folder.mkdir(0o755, parents=True, exist_ok=True)
        return folder

    def _write(self, name: str, files: dict[str, _Content]) -> None:
        """Update a volume's files, each by a rename, so that none is seen half written."""
        folder, old = self._folders[name], self._written.get(name, {})
        for path in old.keys() - files.keys():
            (folder / path).unlink(missing_ok=True)
        for path, (data, mode) in files.items() - old.items():
            for parent in reversed(Path(path).parents):
                (folder / parent).mkdir(0o755, exist_ok=True)  # sshd minds a looser mode.
            draft = self._memory / "draft"
            draft.write_bytes(data)
            draft.chmod(mode)
            draft.replace(folder / path)
        self._written[name] = files


def uses(pod: Pod, name: str) -> bool:
    """Whether a volume of the pod comes from a ConfigMap or a Secret of this name."""
    parts = (files for volume in _volumes_of(pod) for _, files in _parts(volume))
    return any(name in (files.name, files.secret_name) for files in parts)


@contextlib.contextmanager
def _naming(volume: PodVolume) -> Iterator[None]:
    try:
        yield
    except (Unavailable, OSError) as error:
        raise Unavailable(f'volume "{volume.name}": {error}') from error


def _volumes_of(pod: Pod) -> Iterator[PodVolume]:
    return (v for v in pod.spec.volumes if not v.name.startswith(TOKEN_VOLUME_PREFIX))


def _parts(volume: PodVolume) -> Iterator[tuple[Resource | None, FileSource]]:
    """Yield the sources of the volume's files. None stands for the pod itself."""
    for source in (volume.projected.sources or ()) if volume.projected else (volume,):
        parts = (CONFIG_MAPS, source.config_map), (SECRETS, source.secret)
        for resource, files in (*parts, (None, source.downward_api)):
            if files:
                yield resource, files


async def _contents(volume: PodVolume, pod: Pod, sources: Sources) -> dict[str, _Content]:
    contents = {}
    for resource, files in _parts(volume):
        default_mode = (volume.projected or files).default_mode
        data: dict[str, bytes] = {}
        if resource:
            name = files.name or files.secret_name
            data = await sources.read(resource, name, optional=files.optional)
        for item in files.items or [VolumeFile(path=key, key=key) for key in data]:
            mode = next(mode for mode in (item.mode, default_mode, 0o644) if mode is not None)
            if item.field_ref:
                contents[item.path] = field_value(item.field_ref, pod, "").encode(), mode
            elif item.resource_field_ref:
                contents[item.path] = resource_value(item.resource_field_ref, pod).encode(), mode
            elif item.key in data:
                contents[item.path] = data[item.key], mode
            elif not files.optional:
                raise Unavailable(f'"{name}" has no key {item.key}')
    return contents


def _host_path(source: HostPath) -> Path:
    path = Path(source.path)
    if not path.exists():
        if source.type == "FileOrCreate":
            path.touch()
        elif source.type in ("", "DirectoryOrCreate"):
            path.mkdir(parents=True)
        else:
            raise Unavailable(f"{path} does not exist")
    if source.type and source.type.startswith("Directory") != path.is_dir():
        raise Unavailable(f"{path} is not of the type {source.type}")
    return path
