"""Whether this machine can run a local cluster, and whether its pods can have sandboxes."""

import os
import subprocess
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpujob.local import linux
from gpujob.local.errors import LocalClusterError
from gpujob.local.programs import Programs

if TYPE_CHECKING:
    from gpujob.api.types.resource import GpuJob

_ELSEWHERE = "or use a real cluster by leaving out --local"


def check_machine() -> None:
    """Raise if no local cluster can run here. Call it before anything is downloaded."""
    system: str = sys.platform
    if system != "linux":
        raise LocalClusterError(
            "The local cluster needs Linux, and this is "
            f"{'macOS' if system == 'darwin' else system}. Run gpujob in a Linux "
            f"virtual machine (Lima makes one), {_ELSEWHERE}."
        )
    try:
        linux.ProcessHandle(os.getpid()).close()
    except OSError as error:
        raise LocalClusterError(
            f"The local cluster needs pidfd_open, from Linux 5.3, and the call failed "
            f"({error.strerror}). Run gpujob on a newer kernel, {_ELSEWHERE}."
        ) from error


def allows_sandboxes(programs: Programs) -> bool:
    """Try what a sandbox needs. A machine may allow a user namespace and forbid the steps after."""
    options = ["--unshare-all", "--unshare-user", "--dev-bind", "/", "/", "--proc", "/proc"]
    trial = subprocess.run([programs.path("bwrap"), *options, "/bin/true"], capture_output=True)
    return trial.returncode == 0


def describe_pods(*, is_plain: bool) -> str:
    if is_plain:
        return "The local cluster runs pods as plain processes: this machine forbids namespaces."
    return "The local cluster runs pods in sandboxes, each with its own network and mounts."


def check_plain(jobs: "Sequence[GpuJob]") -> None:
    """Raise if one of the jobs cannot run as plain processes."""
    from gpujob.local.node.plain.refusals import why_not_job

    for job in jobs:
        if problem := why_not_job(job):
            raise LocalClusterError(
                f"{job.name or 'The job'} cannot run on this local cluster, whose pods are plain "
                f"processes: {problem}."
            )
