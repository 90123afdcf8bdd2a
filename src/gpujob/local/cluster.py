"""The caller's handle on a local cluster."""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Self, cast

from gpujob.api.names import GPU
from gpujob.local import claim_store, folders, messages
from gpujob.local.errors import LocalClusterError
from gpujob.local.gpus import Gpu, deal, find_gpus
from gpujob.local.messages import ClusterFailure, ClusterSettings, Notice, Ready, StandIns
from gpujob.local.programs import ensure_programs
from gpujob.local.requirements import allows_sandboxes, check_machine, check_plain, describe_pods
from gpujob.sdk.arguments import checked_methods

if TYPE_CHECKING:
    from gpujob.api.types.resource import GpuJob

_IMAGE_NOTICE = (
    "`image` is ignored: each command runs as a process, in {workdir} and with this Python "
    "environment."
)


@checked_methods
class LocalCluster:
    """`with LocalCluster() as cluster`: ready on entry, and gone on exit but for its claims' files.

    On exit, pods that still run get their grace period. If this process is killed, so are they.
    `gpus_per_node=None` means the machine's real GPUs.
    Pods run in `workdir`, by default the current folder. `notify` is told where each claim's
    files are, and once about each way in which this cluster falls short of a real one. After
    entry, it is called from another thread.
    """

    kubeconfig: Path
    is_plain: bool
    """Whether pods are plain processes, because the machine forbids namespaces. Set on entry."""

    def __init__(
        self,
        nodes: int = 1,
        gpus_per_node: int | None = None,
        workdir: str | Path | None = None,
        notify: Callable[[str], None] | None = None,
    ) -> None:
        if nodes < 1 or (gpus_per_node or 0) < 0:
            raise LocalClusterError("A local cluster needs at least 1 node, with 0 or more GPUs.")
        self._nodes = nodes
        self._gpus_per_node = gpus_per_node
        self.workdir = _existing_folder(workdir)
        self._notify = notify or (lambda _: None)
        self._cleanup = contextlib.ExitStack()
        self._gpu_resource = GPU
        self._namespaces: tuple[str, ...] = ()
        self._stand_ins = StandIns()
        self._jobs: Sequence[GpuJob] = ()
        self._ignores_images = True
        self._needs_built_ins = True
        self._persistent = False
        self._detached = False

    @classmethod
    def for_jobs(
        cls,
        jobs: "Sequence[GpuJob]",
        nodes: int = 1,
        gpus_per_node: int | None = None,
        workdir: str | Path | None = None,
        notify: Callable[[str], None] | None = None,
        *,
        namespace: str | None = None,
    ) -> Self:
        """Make a cluster with these jobs' namespaces, claims and kind of GPU, and enough GPUs.

        `namespace` is for jobs that name none. It refuses a gang that could never be placed, and on
        entry a job that needs namespaces where the machine forbids them.
        """
        from gpujob.local import sizing, stand_ins  # Only a cluster for jobs needs these.
        from gpujob.sdk.define.build import LOCAL_IMAGE

        cluster = cls(nodes, gpus_per_node, workdir, notify)
        cluster._jobs = jobs
        cluster._gpu_resource = sizing.gpu_resource(jobs)
        if gpus_per_node is None:
            gpus_per_node = sizing.gpus_per_node(jobs, nodes, len(find_gpus()))
        sizing.check_gangs_fit(jobs, nodes, gpus_per_node)
        cluster._gpus_per_node = gpus_per_node
        cluster._namespaces = tuple({job.namespace or namespace or "default" for job in jobs})
        cluster._stand_ins = stand_ins.stand_ins_for(jobs, namespace or "default")
        cluster._ignores_images = any(job.spec.image != LOCAL_IMAGE for job in jobs)
        cluster._needs_built_ins = stand_ins.need_built_ins(jobs)
        return cluster

    def __enter__(self) -> Self:
        check_machine()
        gpus = deal(find_gpus(), self._nodes, self._gpus_per_node)
        programs = ensure_programs()
        self.is_plain = not allows_sandboxes(programs)
        if self.is_plain:
            check_plain(self._jobs)
        settings = ClusterSettings(
            str(programs.prefix),
            os.fsencode(self.workdir),
            gpus,
            self._gpu_resource,
            self._namespaces,
            self._stand_ins,
            self._persistent,
            self.is_plain,
            self._needs_built_ins,
        )
        self._notify(describe_pods(is_plain=self.is_plain))
        if self._ignores_images:
            self._notify(_IMAGE_NOTICE.format(workdir=self.workdir))
        if notice := _counted_gpus_notice(gpus):
            self._notify(notice)
        if self._stand_ins.claims:
            _prepare_claims()
        try:
            self._start(settings)
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with self._cleanup:
            if not (self._detached or self._persistent) and self._daemon.poll() is None:
                drain(self.kubeconfig, self._notify)

    def check_progress(self, jobs: "Sequence[GpuJob]", unchanged_for: float) -> None:
        """Raise if these unfinished jobs can never go on. `unchanged_for` is in seconds."""
        from gpujob.local import sizing

        if self._daemon.poll() is not None:  # A watch would retry for ever.
            raise LocalClusterError("the local cluster has stopped, and its jobs with it")
        sizing.check_progress(jobs, unchanged_for)

    def disconnect(self, node: str) -> None:
        """Cut a node off from the API server and the other nodes. Its pods run on."""
        from gpujob.local.drill import set_connected

        set_connected(self.kubeconfig, node, is_connected=False)

    def reconnect(self, node: str) -> None:
        """Undo `disconnect`."""
        from gpujob.local.drill import set_connected

        set_connected(self.kubeconfig, node, is_connected=True)

    def detach(self) -> None:
        """Let the cluster outlive the `with` block and this process."""
        self._pipe.write(b"detach\n")
        self._cleanup.pop_all()
        self._detached = True

    def _persisting(self) -> Self:
        """Make this the cluster of `local up`, whose folder is kept. Call it before entry."""
        self._persistent = True
        return self

    def _start(self, settings: ClusterSettings) -> None:
        # -P, so that no file in the user's folder stands in for one of our modules.
        command: list[str | Path] = [sys.executable, "-P", "-m", folders.DAEMON_MODULE]
        if self._persistent:
            folders.persistent_folder().mkdir(0o700, exist_ok=True)
            command.append(folders.persistent_folder())
        self._daemon = subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # It has to outlast whatever kills us, to clean up.
        )
        # The daemon stops the cluster when this pipe closes, as it does however we end.
        self._pipe = cast(IO[bytes], self._daemon.stdin)
        self._reports = cast(IO[bytes], self._daemon.stdout)
        self._cleanup.callback(self._reports.close)
        self._cleanup.callback(self._stop)
        with contextlib.suppress(BrokenPipeError):  # Its output will say why it has gone.
            self._pipe.write(messages.encode(settings))

        folder = self._wait_until_ready()
        self.kubeconfig = folder / "kubeconfig"
        relay = threading.Thread(target=self._relay_reports, name="gpujob-local", daemon=True)
        relay.start()
        if not self._persistent:  # The daemon removes it too, unless it was killed.
            self._cleanup.callback(folders.remove_cluster, folder)
        self._cleanup.callback(relay.join)
        self._cleanup.callback(self._stop)

    def _wait_until_ready(self) -> Path:
        last_words = "it gave no reason"
        for line in self._reports:
            match messages.read_report(line):
                case Ready(folder):
                    return Path(folder)
                case Notice(text):
                    self._notify(text)
                case ClusterFailure(text):
                    raise LocalClusterError(text)
                case None:
                    last_words = line.decode(errors="replace").strip()
        raise LocalClusterError(f"The local cluster ended before it was ready: {last_words}.")

    def _relay_reports(self) -> None:
        for line in self._reports:
            if isinstance(message := messages.read_report(line), Notice | ClusterFailure):
                self._notify(message.text)

    def _stop(self) -> None:
        self._daemon.terminate()  # A fork of this process may hold the pipe open.
        self._pipe.close()
        self._daemon.wait()


def drain(kubeconfig: Path, notify: Callable[[str], None] | None) -> set[tuple[str, str]]:
    """Stop the cluster's pods gracefully, and return the jobs that were suspended for that."""
    import asyncio

    from gpujob.local import draining

    suspended: set[tuple[str, str]] = set()

    def run() -> None:
        suspended.update(asyncio.run(draining.drain(kubeconfig, notify or (lambda _: None))))

    # The caller may have an event loop running. Ctrl-C ends the wait, and leaves the thread.
    thread = threading.Thread(target=run, name="gpujob-drain", daemon=True)
    thread.start()
    thread.join()
    return suspended


def _prepare_claims() -> None:
    """Make the folder for claims now. If the node could not, a job would only wait."""
    try:
        claim_store.prepare()
    except OSError as error:
        raise LocalClusterError(
            f"Cannot keep claims in {claim_store.claims_folder()}: {error.strerror}. "
            "Set XDG_STATE_HOME to a writable folder."
        ) from error


def _existing_folder(given: str | Path | None) -> Path:
    try:
        folder = Path(given or ".").resolve(strict=True)
    except OSError as error:
        raise LocalClusterError(
            f"Pods cannot run in {given or 'the current folder'}: {error.strerror}."
        ) from error
    if not folder.is_dir() or not os.access(folder, os.X_OK):
        raise LocalClusterError(f"Pods cannot run in {folder}: it is not a folder you can enter.")
    return folder


def _counted_gpus_notice(nodes: list[list[Gpu]]) -> str | None:
    gpus = [gpu for node in nodes for gpu in node]
    if counted := gpus.count(None):
        return (
            f"GPUs that are only counted: {counted} of {len(gpus)}. The scheduler hands them out, "
            "but there is no device behind them."
        )
    return None
