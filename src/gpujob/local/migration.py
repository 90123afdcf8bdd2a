"""Moves a cluster of an earlier release into the user's state folder.

Those releases kept a cluster under TMPDIR, with the files of each claim in `claims/<uid>`. Each
step here can be cut short, and is finished by the next `up` or `down`.
"""

import asyncio
import contextlib
import os
import shutil
import subprocess
from collections.abc import Callable, Collection
from pathlib import Path

from gpujob.kube import KubeError, connect
from gpujob.kube.resources import VOLUME_CLAIMS
from gpujob.local import claim_store, draining, folders
from gpujob.local.control_plane import ControlPlane
from gpujob.local.errors import LocalClusterError
from gpujob.local.programs import ensure_programs


def is_busy(kubeconfig: Path) -> bool:
    """Say whether pods are running in the cluster."""

    async def look() -> bool:
        async with connect(kubeconfig=kubeconfig) as client:
            return bool(await draining.running_pods(client))

    try:
        return asyncio.run(look())
    except (KubeError, TimeoutError):
        return True  # Stopping it on a guess could cost a run.


def rename(old: Path) -> bool:
    """Move the cluster's folder in one step, if it stays on its file system. Return whether it did.

    This is safe while the cluster runs, because a link takes the folder's place.
    """
    new = folders.persistent_folder()
    if old != new:
        try:
            old.rename(new)
        except OSError:
            return False
        leave_link(old)
    return True


def copy(old: Path) -> None:
    """Copy a stopped cluster's folder to its new place, where it appears only once it is whole."""
    new = folders.persistent_folder()
    draft = new.with_suffix(".new")
    for earlier_try in draft, new:
        folders.remove(earlier_try)
    # Not shutil, which cannot copy sockets and pipes, and fills the holes of sparse files.
    copied = subprocess.run(["cp", "-a", old, draft], capture_output=True, errors="replace")
    if copied.returncode:
        folders.remove(draft)
        cause = copied.stderr.strip().rpartition("\n")[2]
        raise LocalClusterError(
            f"Cannot move the local cluster from {old} to {new}: {cause}. Nothing was deleted. "
            "Make room there, or set XDG_STATE_HOME to a larger folder."
        )
    draft.rename(new)


def leave_link(old: Path) -> None:
    """Replace the old folder by a link, for the shells whose KUBECONFIG still names it."""
    folders.remove(old)
    with contextlib.suppress(OSError):
        # Relative, because bubblewrap cannot follow an absolute link while it builds a sandbox.
        old.symlink_to(os.path.relpath(folders.persistent_folder(), old.parent))


def finish(suspended: Collection[tuple[str, str]], notify: Callable[[str], None]) -> None:
    """Move a stopped cluster's claims into the store, and resume the jobs suspended for the move.

    Only etcd knows the claims' names, so this starts the API server for a moment.
    """
    folder = folders.persistent_folder()
    if not (suspended or any(folder.glob("claims/*"))):
        return
    with ControlPlane(ensure_programs(), folder, durable=True) as plane:
        plane.start_api_server()
        plane.wait_for_api_server()
        asyncio.run(_finish(folder, suspended, notify))
    for files in [*folder.glob("claims/*")]:  # Of claims that etcd lost in a crash.
        claim_store.add("default", files.name, claim_store.DEFAULT_SPEC)
        _move_files(files, claim_store.folder_of("default", files.name), notify)


async def _finish(
    folder: Path, suspended: Collection[tuple[str, str]], notify: Callable[[str], None]
) -> None:
    async with connect(kubeconfig=folder / "kubeconfig") as client:
        for namespace, job in suspended:
            await draining.set_suspended(client, namespace, job, False)
        claims = (await client.list(VOLUME_CLAIMS)).items
    for claim in claims:
        namespace, name, uid = (claim["metadata"][key] for key in ("namespace", "name", "uid"))
        if claim["spec"].get("volumeName") == f"pvc-{uid}":
            claim_store.add(namespace, name, claim["spec"])
            if (files := folder / "claims" / uid).exists():
                _move_files(files, claim_store.folder_of(namespace, name), notify)


def _move_files(files: Path, target: Path, notify: Callable[[str], None]) -> None:
    """Put a claim's files at `target`. What `run --local` has written there is kept beside it."""
    try:
        target.rmdir()
    except OSError:
        aside = target.rename(target.with_name(f"{target.name[:200]}-{files.name[:8]}"))
        notify(f"Two claims were named {target.name}. That of `run --local` is now {aside}.")
    shutil.move(files, target)
