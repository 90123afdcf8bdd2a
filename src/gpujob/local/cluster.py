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
from gpujob.local import folders, messages
from gpujob.local.errors import LocalClusterError
from gpujob.local.gpus import Gpu, deal, find_gpus
from gpujob.local.messages import Failure, Notice, Ready, Settings, StandIns
from gpujob.local.programs import ensure_programs
from gpujob.local.requirements import check_machine
from gpujob.sdk.arguments import checked_methods

if TYPE_CHECKING:
    from gpujob.api.types.resource import GpuJob

_IMAGE_NOTICE = (
    "`image` is ignored: each command runs as a process, in {workdir} and with this Python "
    "environment."
)


@checked_methods
class LocalCluster:
    """`with LocalCluster() as cluster`: ready on entry, and gone on exit.

    It also goes if this process is killed. `gpus_per_node=None` means the machine's real GPUs.
    Pods run in `workdir`, by default the current folder. `notify` is told once about each way in
    which this cluster falls short of a real one; after entry, it is called from another thread.
    """

    kubeconfig: Path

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
        self._ignores_images = True
        self._earlier_folder = ""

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
        """A cluster with these jobs' namespaces and kind of GPU, and by default enough GPUs.

        `namespace` is for jobs that name none. It refuses a gang that could never be placed.
        """
        from gpujob.local import sizing, stand_ins  # Only a cluster for jobs needs these.
        from gpujob.sdk.define.build import LOCAL_IMAGE

        cluster = cls(nodes, gpus_per_node, workdir, notify)
        cluster._gpu_resource = sizing.gpu_resource(jobs)
        if gpus_per_node is None:
            gpus_per_node = sizing.gpus_per_node(jobs, nodes, len(find_gpus()))
        sizing.check_gangs_fit(jobs, nodes, gpus_per_node)
        cluster._gpus_per_node = gpus_per_node
        cluster._namespaces = tuple({job.namespace or namespace or "default" for job in jobs})
        cluster._stand_ins = stand_ins.stand_ins_for(jobs)
        cluster._ignores_images = any(job.spec.image != LOCAL_IMAGE for job in jobs)
        return cluster

    def __enter__(self) -> Self:
        check_machine()
        gpus = deal(find_gpus(), self._nodes, self._gpus_per_node)
        programs, workdir = str(ensure_programs().prefix), os.fsencode(self.workdir)
        settings = Settings(
            programs,
            workdir,
            gpus,
            self._gpu_resource,
            self._namespaces,
            self._stand_ins,
            self._earlier_folder,
        )
        if self._ignores_images:
            self._notify(_IMAGE_NOTICE.format(workdir=self.workdir))
        if notice := _counted_gpus_notice(gpus):
            self._notify(notice)
        try:
            self._start(settings)
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def check_progress(self, jobs: "Sequence[GpuJob]", unchanged_for: float) -> None:
        """Raise if these unfinished jobs, none changed for so many seconds, wait in vain."""
        from gpujob.local import sizing

        if self._daemon.poll() is not None:  # A watch would retry for ever.
            raise LocalClusterError("the local cluster has stopped, and its jobs with it")
        sizing.check_progress(jobs, unchanged_for)

    def detach(self) -> None:
        """Let the cluster outlive the `with` block and this process."""
        self._lifeline.write(b"detach\n")
        self._cleanup.pop_all()

    def resume_from(self, folder: str) -> None:
        """Before entry: go on with the jobs, logs and claims of a cluster that has stopped."""
        self._earlier_folder = folder

    def _start(self, settings: Settings) -> None:
        self._daemon = subprocess.Popen(
            # -P, so that no file in the user's folder stands in for one of our modules.
            [sys.executable, "-P", "-m", "gpujob.local.daemon"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # It has to outlast whatever kills us, to clean up.
        )
        # The daemon stops the cluster when this pipe closes, as it does however we end.
        self._lifeline = cast(IO[bytes], self._daemon.stdin)
        self._reports = cast(IO[bytes], self._daemon.stdout)
        self._cleanup.callback(self._reports.close)
        self._cleanup.callback(self._stop)
        with contextlib.suppress(BrokenPipeError):  # Its output will say why it has gone.
            self._lifeline.write(messages.encode(settings))

        folder = self._wait_until_ready()
        self.kubeconfig = folder / "kubeconfig"
        relay = threading.Thread(target=self._relay_reports, name="gpujob-local", daemon=True)
        relay.start()
        self._cleanup.callback(
            folders.remove_unless_kept, folder
        )  # In case the daemon was killed.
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
                case Failure(text):
                    raise LocalClusterError(text)
                case None:
                    last_words = line.decode(errors="replace").strip()
        raise LocalClusterError(f"The local cluster ended before it was ready: {last_words}.")

    def _relay_reports(self) -> None:
        for line in self._reports:
            if isinstance(message := messages.read_report(line), Notice | Failure):
                self._notify(message.text)

    def _stop(self) -> None:
        self._daemon.terminate()  # A fork of this process may hold the lifeline open.
        self._lifeline.close()
        self._daemon.wait()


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
