"""The one cluster that `gpujob local up` leaves running, and the record by which it is found."""

import contextlib
import fcntl
import os
import signal
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from gpujob.local import folders, linux
from gpujob.local.cluster import LocalCluster
from gpujob.local.errors import LocalClusterError
from gpujob.local.programs import ensure_programs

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


def up(
    nodes: int = 1, gpus_per_node: int | None = None, notify: Callable[[str], None] | None = None
) -> StandingCluster:
    """Start the cluster, unless just such a one is up already."""
    cluster = LocalCluster(nodes, gpus_per_node, notify=notify)
    shape = _text(cluster.workdir), nodes, gpus_per_node
    with _locked() as record:
        if running := find():
            if (running.workdir, running.nodes, running.gpus_per_node) != shape:
                raise LocalClusterError(
                    f"A local cluster with other settings is already up, in {running.workdir}. "
                    "Stop it first with `gpujob local down`."
                )
            return running
        with cluster:
            started = StandingCluster(_FORMAT, str(cluster.kubeconfig.parent), *shape)
            draft = record.with_suffix(".new")
            draft.write_bytes(msgspec.json.encode(started))
            draft.replace(record)
            cluster.detach()  # Last, so that no cluster can run on without a record.
        return started


def down() -> bool:
    """Stop the cluster, and say whether there was one."""
    with _locked() as record:
        recorded = _read(record)
        if recorded is None:
            return False
        was_up = _stop(Path(recorded.folder))
        folders.remove_if_abandoned(Path(recorded.folder))
        record.unlink()
        return was_up


def find() -> StandingCluster | None:
    """The cluster that is up, if one is."""
    recorded = _read(_record_path())
    return recorded if recorded and folders.supervisor_of(Path(recorded.folder)) else None


def _stop(folder: Path) -> bool:
    pid = folders.supervisor_of(folder)
    if pid is None:
        return False
    with (
        contextlib.suppress(ProcessLookupError),
        contextlib.closing(linux.ProcessHandle(pid)) as supervisor,
    ):
        supervisor.send(signal.SIGTERM)
        if not supervisor.wait(_STOP_SECONDS):
            supervisor.send(signal.SIGKILL)
            supervisor.wait()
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
