"""The one cluster that `gpujob local up` leaves running, and the record by which it is found."""

import contextlib
import fcntl
import os
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from gpujob.local import folders, linux
from gpujob.local.cluster import LocalCluster
from gpujob.local.errors import LocalClusterError
from gpujob.local.programs import ensure_programs

if TYPE_CHECKING:
    from gpujob.api.types.resource import GpuJob

# A later release may be the one that stops this cluster. Adding a field needs no new format.
_FORMAT = 1
_STOP_SECONDS = 10


class _Versioned(msgspec.Struct, frozen=True):
    format: int


class StandingCluster(_Versioned, frozen=True, rename="camel"):
    folder: str
    workdir: str
    nodes: int
    gpus_per_node: int | None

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
        """How it is, and what to do about that."""
        if self.is_up:
            return 'A local cluster is up. To use it here: eval "$(gpujob local up)"'
        if (failure := folders.why_kept(Path(self.folder))) is None:
            return (
                "The local cluster has stopped, and its data is gone. `gpujob local up` starts one."
            )
        return (
            f"{failure or 'The local cluster was stopped from outside.'} Its jobs, claims and logs "
            f"are in {self.folder}: `gpujob local up` goes on with them."
        )

    def is_named_by(self, kubeconfig: str | Path | None, context: str | None = None) -> bool:
        """Whether a client with these arguments would reach it."""
        from gpujob.kube import KubeError
        from gpujob.kube.config import load_config

        try:
            theirs, ours = load_config(kubeconfig, context), load_config(self.kubeconfig, None)
        except KubeError:
            return False
        return theirs.cluster.server == ours.cluster.server

    def explains(self, error: Exception, kubeconfig: str | None, context: str | None) -> bool:
        """Whether `summary` is what the user of a client with these arguments needs to hear."""
        from gpujob.kube import ConfigError, Unreachable

        if isinstance(error, Unreachable):
            return not self.is_up and self.is_named_by(kubeconfig, context)
        return isinstance(error, ConfigError) and not (kubeconfig or context)

    def starting_here(self, job: "GpuJob") -> "GpuJob":
        """The job, starting in the current folder and not the cluster's, unless it has `code`."""
        from gpujob.local.own_folder import starting_in

        here = Path.cwd()
        return job if job.spec.code or _text(here) == self.workdir else starting_in(job, here)

    def check_progress(self, *_: object) -> None:
        """Raise if it has stopped: a watch would retry for ever."""
        if not self.is_up:
            raise LocalClusterError(self.summary)


def up(
    nodes: int | None = None,
    gpus_per_node: int | None = None,
    notify: Callable[[str], None] | None = None,
) -> StandingCluster:
    """Start the cluster, unless it is up. One that stopped by itself goes on with its data."""
    with _locked() as record:
        earlier = _read(record)
        if earlier and (earlier.is_up or folders.why_kept(Path(earlier.folder)) is not None):
            had = earlier.nodes, earlier.gpus_per_node
            if nodes not in (None, had[0]) or gpus_per_node not in (None, had[1]):
                raise LocalClusterError(
                    f"A local cluster with other settings is already up, in {earlier.workdir}. "
                    "Leave the flags out to use it. `gpujob local down` deletes it, with its jobs."
                )
            if earlier.is_up:
                return earlier
            nodes, gpus_per_node = had
        else:
            earlier = None
        nodes = 1 if nodes is None else nodes
        cluster = LocalCluster(nodes, gpus_per_node, notify=notify)
        if earlier:
            cluster.resume_from(earlier.folder)
        with cluster:
            folder = cluster.kubeconfig.parent
            started = StandingCluster(
                _FORMAT, str(folder), _text(cluster.workdir), nodes, gpus_per_node
            )
            draft = record.with_suffix(".new")
            draft.write_bytes(msgspec.json.encode(started))
            draft.replace(record)
            folders.keep(folder)
            cluster.detach()  # Last, so that no cluster can run on without a record.
        return started


def down() -> bool:
    """Stop the cluster and delete its data. Says whether it was up."""
    with _locked() as record:
        recorded = _read(record)
        if recorded is None:
            return False
        folders.give_up(Path(recorded.folder))
        was_up = _stop(Path(recorded.folder))
        folders.remove_if_abandoned(Path(recorded.folder))
        record.unlink()
        return was_up


def find() -> StandingCluster | None:
    """The cluster that is up, if one is."""
    return recorded if (recorded := status()) and recorded.is_up else None


def status() -> StandingCluster | None:
    """The cluster that was last started and not taken down, even if it has stopped."""
    return _read(_record_path())


def _stop(folder: Path) -> bool:
    pid = folders.daemon_of(folder)
    if pid is None:
        return False
    with (
        contextlib.suppress(ProcessLookupError),
        contextlib.closing(linux.ProcessHandle(pid)) as daemon,
    ):
        daemon.send(signal.SIGTERM)
        if not daemon.wait(_STOP_SECONDS):
            daemon.send(signal.SIGKILL)
            daemon.wait()
    return True


def _record_path() -> Path:
    configured = Path(os.environ.get("XDG_STATE_HOME", ""))
    state = configured if configured.is_absolute() else Path.home() / ".local" / "state"
    return state / "gpujob" / "local.json"


def _read(record: Path) -> StandingCluster | None:
    try:
        data = record.read_bytes()
        if (found := msgspec.json.decode(data, type=_Versioned).format) != _FORMAT:
            raise LocalClusterError(
                f"{record} has the format {found}, and this gpujob reads only {_FORMAT}. "
                "Stop that cluster with the gpujob that started it."
            )
        return msgspec.json.decode(data, type=StandingCluster)
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise LocalClusterError(
            f"Cannot read {record}: {error}. Delete it to start afresh."
        ) from error


@contextlib.contextmanager
def _locked() -> Iterator[Path]:
    """The record's path, while no other `up` or `down` is at work."""
    record = _record_path()
    with contextlib.ExitStack() as stack:
        try:
            record.parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context(record.with_suffix(".lock").open("w")), fcntl.LOCK_EX)
        except OSError as error:
            raise LocalClusterError(
                f"Cannot write in {record.parent}: {error.strerror}. "
                "Set XDG_STATE_HOME to a writable folder."
            ) from error
        yield record


def _text(path: Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
