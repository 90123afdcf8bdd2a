"""The one cluster that `gpujob local up` leaves running, and the record by which it is found."""

import contextlib
import fcntl
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from gpujob.local import claim_store, folders, linux
from gpujob.local.cluster import LocalCluster, drain
from gpujob.local.errors import LocalClusterError
from gpujob.local.programs import ensure_programs
from gpujob.local.requirements import check_plain, describe_pods

if TYPE_CHECKING:
    from gpujob.api.types.resource import GpuJob

Notify = Callable[[str], None]

# A later release may be the one that stops this cluster. Adding a field needs no new format.
_FORMAT = 2
_EARLIER_FORMAT = 1  # The cluster was started by a release that kept it under TMPDIR.
_REAPER_SECONDS = 5


class _Versioned(msgspec.Struct, frozen=True):
    format: int


class PersistentCluster(_Versioned, frozen=True, rename="camel"):
    """The cluster of `local up`, as its record describes it. It may have stopped since."""

    folder: str
    workdir: str
    nodes: int
    gpus_per_node: int | None
    is_plain: bool = False
    """Whether pods are plain processes, because the machine forbids namespaces."""

    @property
    def kind(self) -> str:
        """A sentence on how its pods run."""
        return describe_pods(is_plain=self.is_plain)

    @property
    def kubeconfig(self) -> Path:
        return Path(self.folder, "kubeconfig")

    @property
    def kubectl(self) -> Path:
        return Path(ensure_programs().path("kubectl"))

    @property
    def is_up(self) -> bool:
        return folders.daemon_of(Path(self.folder)) is not None

    @property
    def summary(self) -> str:
        """Whether it is up, and what the user can do next."""
        folder = Path(self.folder)
        if self.is_up:
            return 'A local cluster is up. To use it here: eval "$(gpujob local up)"'
        if folders.has_lost_its_files(folder):
            return (
                f"The local cluster's folder, {folder}, was deleted, but its processes still run. "
                "`gpujob local down` stops them."
            )
        if not folders.is_own(folder):
            return (
                "The local cluster has stopped, and its jobs are gone. "
                "`gpujob local up` starts one."
            )
        cause = folders.recorded_failure(folder) or "The local cluster has stopped."
        return f"{cause} Its jobs, claims and logs are kept: `gpujob local up` goes on with them."

    def is_named_by(self, kubeconfig: str | Path | None, context: str | None = None) -> bool:
        """Say whether a client with these arguments would reach this cluster."""
        from gpujob.kube import KubeError
        from gpujob.kube.config import load_config

        try:
            theirs, ours = load_config(kubeconfig, context), load_config(self.kubeconfig, None)
        except KubeError:
            return False
        return theirs.cluster.server == ours.cluster.server

    def explains(self, error: Exception, kubeconfig: str | None, context: str | None) -> bool:
        """Say whether `summary` would help a user whose client failed with this error."""
        from gpujob.kube import ConfigError, Unreachable

        if isinstance(error, Unreachable):
            return not self.is_up and self.is_named_by(kubeconfig, context)
        return isinstance(error, ConfigError) and not (kubeconfig or context)

    def check_jobs(self, jobs: "Sequence[GpuJob]") -> None:
        """Raise if a job needs namespaces, and this cluster has none."""
        if self.is_plain:
            check_plain(jobs)

    def starting_here(self, job: "GpuJob") -> "GpuJob":
        """Make the job start in the current folder and not the cluster's, unless it has `code`."""
        from gpujob.local.working_folder import starting_in

        here = Path.cwd()
        return job if job.spec.code or _text(here) == self.workdir else starting_in(job, here)

    def check_progress(self, *_: object) -> None:
        """Raise if the cluster has stopped, since a watch would retry for ever."""
        if not self.is_up:
            raise LocalClusterError(self.summary)


def up(
    nodes: int | None = None, gpus_per_node: int | None = None, notify: Notify | None = None
) -> PersistentCluster:
    """Start the cluster, unless it is up. One that has stopped goes on with its jobs and logs.

    A new cluster has the claims that earlier ones left.
    """
    folder = folders.persistent_folder()
    with _locked():
        earlier = _read()
        if earlier and (folders.is_own(Path(earlier.folder)) or folder.exists()):
            _check_settings(earlier, nodes, gpus_per_node)
            if earlier.format == _EARLIER_FORMAT:
                earlier = _migrate(earlier, notify)
            if earlier.is_up:
                return earlier
            # Jobs that name no folder run in the cluster's, and must find their files again.
            workdir = earlier.workdir if Path(earlier.workdir).is_dir() else None
            nodes, gpus_per_node = earlier.nodes, earlier.gpus_per_node
            cluster = LocalCluster(nodes, gpus_per_node, workdir, notify)
            _kill(folder)
        else:
            nodes = 1 if nodes is None else nodes
            cluster = LocalCluster(nodes, gpus_per_node, notify=notify)
            _delete(earlier)
        with cluster._persisting():
            workdir = _text(cluster.workdir)
            settings = workdir, nodes, gpus_per_node, cluster.is_plain
            started = _store(PersistentCluster(_FORMAT, str(folder), *settings))
            cluster.detach()  # Last, so that no cluster can run on without a record.
        return started


def down(*, purge: bool = False, notify: Notify | None = None) -> bool:
    """Stop the cluster, and delete its jobs and logs. Return whether it was running.

    Running pods first get their grace period, to save. The files of claims stay for the next
    cluster. With `purge`, they are deleted too, and pods are killed at once.
    """
    with _locked():
        recorded = _read()
        was_up = bool(recorded and recorded.is_up)
        if recorded and not purge:
            if was_up:
                drain(recorded.kubeconfig, notify)
            if recorded.format == _EARLIER_FORMAT:
                was_up |= _kill(Path(recorded.folder))
                recorded = _migrate(recorded, notify)
        was_up |= _delete(recorded)
        if purge:
            folders.remove(claim_store.claims_folder())
        return was_up


def disconnect(node: str) -> None:
    """Cut a node of the cluster off from the API server and the other nodes. Its pods run on."""
    _set_connected(node, is_connected=False)


def reconnect(node: str) -> None:
    """Undo `disconnect`."""
    _set_connected(node, is_connected=True)


def _set_connected(node: str, *, is_connected: bool) -> None:
    from gpujob.local.drill import set_connected

    if not (cluster := status()):
        raise LocalClusterError("No local cluster is up. Start one with `gpujob local up`.")
    cluster.check_progress()
    set_connected(cluster.kubeconfig, node, is_connected=is_connected)


def find() -> PersistentCluster | None:
    """Return the cluster that is up, if one is."""
    return recorded if (recorded := status()) and recorded.is_up else None


def status() -> PersistentCluster | None:
    """Return the cluster that was last started and not taken down, even if it has stopped.

    One that an earlier release left under TMPDIR is moved, where that does not disturb it. So any
    command gets it out of a reboot's way.
    """
    recorded = _read()
    if recorded and recorded.folder != str(folders.persistent_folder()):
        with contextlib.suppress(LocalClusterError), _locked():
            if recorded := _read():
                return _renamed(recorded) or recorded
    return recorded


def _read() -> PersistentCluster | None:
    record = _record_path()
    try:
        data = record.read_bytes()
        found = msgspec.json.decode(data, type=_Versioned).format
        if found not in (_EARLIER_FORMAT, _FORMAT):
            raise LocalClusterError(
                f"{record} has the format {found}, and this gpujob reads up to {_FORMAT}. "
                "Stop that cluster with the gpujob that started it."
            )
        cluster = msgspec.json.decode(data, type=PersistentCluster)
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise LocalClusterError(
            f"Cannot read {record}: {error}. Delete it to start afresh; the claims' files stay."
        ) from error
    # The state folder may have been moved or copied, and a migration cut short after its rename.
    has_moved = found == _FORMAT or Path(cluster.folder).is_symlink()
    return replace(cluster, folder=str(folders.persistent_folder())) if has_moved else cluster


def _check_settings(cluster: PersistentCluster, nodes: int | None, gpus: int | None) -> None:
    if nodes not in (None, cluster.nodes) or gpus not in (None, cluster.gpus_per_node):
        state = "is already up" if cluster.is_up else "has stopped"
        raise LocalClusterError(
            f"A local cluster with other settings {state}, in {cluster.workdir}. Leave the flags "
            "out to use it. `gpujob local down` deletes it with its jobs, and keeps its claims."
        )


def _renamed(cluster: PersistentCluster) -> PersistentCluster | None:
    """Move an earlier release's cluster to the state folder, if a rename can do that."""
    from gpujob.local import migration

    if folders.is_own(Path(cluster.folder)) and migration.rename(Path(cluster.folder)):
        return _store(replace(cluster, folder=str(folders.persistent_folder())))
    return None


def _migrate(cluster: PersistentCluster, notify: Notify | None) -> PersistentCluster:
    """Move a cluster of an earlier release to the state folder, and stop it unless it is busy."""
    from gpujob.local import migration

    notify = notify or (lambda _: None)
    old = Path(cluster.folder)
    moved = replace(cluster, folder=str(folders.persistent_folder()))
    suspended: set[tuple[str, str]] = set()
    # The caller may have an event loop running, as a notebook has, so ours get another thread.
    with ThreadPoolExecutor(1) as thread:
        if not folders.is_own(old):
            _kill(old)
        elif _renamed(cluster):
            if moved.is_up and thread.submit(migration.is_busy, moved.kubeconfig).result():
                notify(
                    "The local cluster runs an earlier release, so that its pods need not stop. "
                    "Run `gpujob local up` again when none is running, to upgrade it."
                )
                return moved
        else:
            if cluster.is_up:
                suspended = drain(cluster.kubeconfig, notify)
            _kill(old)
            migration.copy(old)
            _store(moved)
            migration.leave_link(old)
        _kill(Path(moved.folder))
        thread.submit(migration.finish, suspended, notify).result()
    return _store(replace(moved, format=_FORMAT))


def _delete(recorded: PersistentCluster | None) -> bool:
    """Kill the cluster, and delete all of it but the claims. Return whether it was running."""
    was_running = False
    for folder in {folders.persistent_folder(), *([Path(recorded.folder)] if recorded else [])}:
        was_running |= _kill(folder)
        if folders.is_own(folder):
            folders.remove_cluster(folder)
    _record_path().unlink(missing_ok=True)
    folders.remove_abandoned()
    return was_running


def _kill(folder: Path) -> bool:
    """End every process of the cluster in this folder, and return whether there was one.

    Not by SIGTERM, on which the first release's daemon deletes the folder. A daemon's
    descendants are killed when it dies, and etcd's data survives that. They get a moment for it,
    since a plain pod's reaper also finds the processes that are started meanwhile.
    """
    daemons = folders.all_daemons_of(folder)
    with contextlib.ExitStack() as stack:
        processes = []
        for pid in [*daemons, *(pid for each in daemons for pid in linux.descendants(each))]:
            with contextlib.suppress(ProcessLookupError):
                processes.append(stack.enter_context(contextlib.closing(linux.ProcessHandle(pid))))
        for process in processes[: len(daemons)]:
            process.send(signal.SIGKILL)
        deadline = time.monotonic() + _REAPER_SECONDS
        for process in processes:
            if not process.wait(max(0, deadline - time.monotonic())):
                process.send(signal.SIGKILL)
                process.wait()
    return bool(daemons)


def _record_path() -> Path:
    return folders.state_folder() / "local.json"


def _store(cluster: PersistentCluster) -> PersistentCluster:
    draft = _record_path().with_suffix(".new")
    with draft.open("wb", buffering=0) as file:
        file.write(msgspec.json.encode(cluster))
        os.fsync(file.fileno())
    draft.replace(_record_path())
    return cluster


@contextlib.contextmanager
def _locked() -> Iterator[None]:
    """Wait until no other `up` or `down` is at work, and keep them out."""
    state = folders.state_folder()
    with contextlib.ExitStack() as stack:
        try:
            state.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context((state / "local.lock").open("w")), fcntl.LOCK_EX)
        except OSError as error:
            raise LocalClusterError(
                f"Cannot write in {state}: {error.strerror}. "
                "Set XDG_STATE_HOME to a writable folder."
            ) from error
        yield


def _text(path: Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
