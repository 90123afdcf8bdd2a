"""Volumes without mounts: which of them a plain pod can have, and the links that stand for them.

gpujob names its own volumes only in a pod's command and variables, where `rewriting.py` changes
their paths. Any other path may be written in the user's code, so it must really exist.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path

import msgspec

from gpujob.local import folders
from gpujob.local.node.mount_points import MountPoints
from gpujob.local.node.objects import Pod, VolumeMount
from gpujob.local.node.runtime import StartError
from gpujob.local.node.sources import Unavailable
from gpujob.local.node.unhonoured import TOKEN_VOLUME_PREFIX

SHARED_MEMORY = Path("/dev/shm")  # The machine's own serves for it.

_GPUJOBS_OWN = re.compile(r"(/gpujob|/etc/gpujob(-\w+)?|/etc/volcano)(/.*)?")
_NEW_PATH = "Mount it at a new path in a folder of yours, such as /tmp/{name}"


def is_gpujobs_own(path: Path) -> bool:
    return bool(_GPUJOBS_OWN.fullmatch(str(path)))


def check_paths(pods: Iterable[Pod]) -> Iterator[str]:
    """Say why these pods of one job cannot have their volumes."""
    wanted: dict[Path, Hashable] = {}
    for pod in pods:
        host_paths = {v.name: Path(v.host_path.path) for v in pod.spec.volumes if v.host_path}
        for mount, path in _outermost_mounts(pod):
            if mount.name in host_paths and host_paths[mount.name] / mount.sub_path == path:
                continue
            if problem := _why_no_link(path):
                yield problem
            if wanted.setdefault(path, contents := contents_of(pod, mount)) != contents:
                yield _not_shared(path)


def contents_of(pod: Pod, mount: VolumeMount) -> Hashable:
    """Return a value that is equal for two mounts if they show the same files."""
    volume = next(volume for volume in pod.spec.volumes if volume.name == mount.name)
    if claim := volume.persistent_volume_claim:
        source: object = claim.claim_name
    else:
        parts = (volume.projected.sources or ()) if volume.projected else (volume,)
        is_shared = volume.host_path or all(p.config_map or p.secret for p in parts)
        source = msgspec.structs.replace(volume, name="") if is_shared else (pod.uid, volume.name)
    own_part = mount.sub_path_expr and (pod.uid, mount.sub_path_expr)
    return msgspec.json.encode([pod.namespace, source, mount.sub_path, own_part])


class MountLinks:
    """Puts a symbolic link at a mount's path, for as long as any pod has that volume there.

    The link leads to a second one in the cluster's folder, and that one to the volume. So every
    cluster can tell whose a link is, and `folders.remove_links` finds those of a node that died.
    """

    def __init__(self, cluster: Path) -> None:
        self._folder = cluster / folders.LINKS
        self._folder.mkdir(exist_ok=True)
        self._parents = MountPoints()
        self._users: dict[Path, list[tuple[Hashable, str, Path]]] = {}  # Contents, job and source.

    @contextlib.contextmanager
    def using(self, path: Path, source: Path, contents: Hashable, job: str) -> Iterator[None]:
        """Inside the block, `path` leads to the volume at `source`.

        Raises Unavailable while another job has the path, and StartError if it cannot be had.
        """
        users = self._users.get(path, [])
        if any(theirs != contents and their_job == job for theirs, their_job, _ in users):
            raise StartError(_not_shared(path))
        if not users and path.resolve() == source.resolve() and not folders.cluster_of_link(path):
            yield
            return
        cluster = folders.cluster_of_link(path)
        is_elsewhere = cluster and cluster != self._folder.parent and folders.daemon_of(cluster)
        if is_elsewhere or any(theirs != contents for theirs, _, _ in users):
            raise Unavailable(f"{path} is another job's volume until that job ends")
        inner = self._folder / hashlib.sha256(bytes(path)).hexdigest()[:16]
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(self._parents.using(path.parent, is_folder=True))
                if not users:
                    _create(path, inner, source)
            except OSError as error:
                raise StartError(_why_no_link(path) or _cannot_create(path)) from error
            self._users[path] = users
            users.append(user := (contents, job, source))
            try:
                yield
            finally:
                users.remove(user)
                if users:  # A Secret's folder goes with the pod that it was made for.
                    _point(inner, users[0][2])
                else:
                    del self._users[path]
                    folders.remove_link(inner)


def _create(path: Path, inner: Path, source: Path) -> None:
    if folders.cluster_of_link(path):  # That cluster was killed.
        path.unlink()
    _point(inner, source)
    _point(inner.with_suffix(folders.LINK_RECORD), path)
    path.symlink_to(inner)


def _point(link: Path, target: Path) -> None:
    """Make or change a link by a rename, so that no reader misses it."""
    draft = link.with_name("draft")
    draft.symlink_to(target)
    draft.replace(link)


def _outermost_mounts(pod: Pod) -> Iterator[tuple[VolumeMount, Path]]:
    """Yield the mounts that need a link among the machine's own files, each with its path."""
    for container in (*pod.spec.init_containers, *pod.spec.containers):
        mounts = {Path("/", mount.mount_path): mount for mount in container.volume_mounts}
        for path, mount in mounts.items():
            is_special = path == SHARED_MEMORY or mount.name.startswith(TOKEN_VOLUME_PREFIX)
            if not (is_special or is_gpujobs_own(path) or mounts.keys() & set(path.parents)):
                yield mount, path


def _why_no_link(path: Path) -> str | None:
    if folders.cluster_of_link(path):
        return None
    if os.path.lexists(path):
        advice = _NEW_PATH.format(name=f"my-{path.name}")
        return f"the volume at {path} would have to hide what is there already. {advice}"
    holder = next(filter(os.path.lexists, path.parents))
    can_write = os.path.isdir(holder) and os.access(holder, os.W_OK | os.X_OK)  # noqa: PTH112
    return None if can_write else _cannot_create(path)


def _cannot_create(path: Path) -> str:
    advice = _NEW_PATH.format(name=path.name)
    return f"the volume at {path} needs that path, which you may not create. {advice}"


def _not_shared(path: Path) -> str:
    return (
        f"its containers need different files at {path}, and all of them see the same path. "
        "Use $TMPDIR, which is each container's own, or give each volume another path"
    )
