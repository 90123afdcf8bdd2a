"""Whether this machine can run a local cluster, checked before anything is downloaded."""

import os
import subprocess
import sys
from pathlib import Path

from gpujob.local import linux
from gpujob.local.errors import LocalClusterError

_ELSEWHERE = "or use a real cluster by leaving out --local"

# The settings that turn user namespaces off, each with the value that does and one that does not.
_SWITCHES = (
    ("user.max_user_namespaces", "0", "15000"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
)


def check_machine() -> None:
    system: str = sys.platform
    if system != "linux":
        raise LocalClusterError(
            "The local cluster needs Linux's namespaces, which "
            f"{'macOS' if system == 'darwin' else system} does not have. Run gpujob in a Linux "
            f"virtual machine (Lima makes one), {_ELSEWHERE}."
        )
    try:
        linux.ProcessHandle(os.getpid()).close()
    except OSError as error:
        raise LocalClusterError(
            f"The local cluster needs pidfd_open, from Linux 5.3, and the call failed "
            f"({error.strerror}). Run gpujob on a newer kernel, {_ELSEWHERE}."
        ) from error
    try:
        subprocess.run(["/bin/sh", "-c", ":"], preexec_fn=_use_a_user_namespace, check=True)
    except subprocess.SubprocessError as error:
        raise LocalClusterError(_why_no_user_namespaces()) from error


def _use_a_user_namespace() -> None:
    linux.unshare(linux.CLONE_NEWUSER)
    linux.unshare(linux.CLONE_NEWNS)  # AppArmor allows the first step and refuses this one.


def _why_no_user_namespaces() -> str:
    problem = "The local cluster needs user namespaces"
    for name, off, on in _SWITCHES:
        setting = Path("/proc/sys", *name.split("."))
        if os.access(setting, os.R_OK) and setting.read_text().strip() == off:
            return (
                f"{problem}, and {name}={off} turns them off. "
                f"Run `sudo sysctl -w {name}={on}`, {_ELSEWHERE}."
            )
    return (
        f"{problem}, and this process may not create one. In a container, the usual cause is its "
        f"security profile: start it with --privileged, run gpujob on the host, {_ELSEWHERE}."
    )
