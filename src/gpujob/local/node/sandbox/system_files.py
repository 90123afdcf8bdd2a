"""The files that a runtime or an image would give a container: its names and its user."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from gpujob.local.node.names import DOMAIN, full_name, hostname
from gpujob.local.node.objects import Pod
from gpujob.local.node.sandbox.network import GATEWAY
from gpujob.local.node.volumes import Mount

# The user is named root, as in most images, but does not have the id 0. With that id, sshd would
# insist on switching users, which a namespace that holds a single user cannot do.
CONTAINER_ID = 1000

_LOGIN_SHELL = "/run/login-shell"
# A login over ssh starts with no variables. On a cluster it would still find the image's programs
# and only the container's GPUs.
_KEPT_ON_LOGIN = (
    "CUDA_DEVICE_ORDER",
    "CUDA_VISIBLE_DEVICES",
    "LD_LIBRARY_PATH",
    "PATH",
    "PYTHONPATH",
    "PYTHONUNBUFFERED",
    "PYTHONUSERBASE",
    "TMPDIR",
    "VIRTUAL_ENV",
)


def system_mounts(folder: Path, pod: Pod, address: str, env: Mapping[str, str]) -> list[Mount]:
    """Write the files into `folder`, and say where they go."""
    names = " ".join(dict.fromkeys((full_name(pod), hostname(pod))))
    domains = (f"{pod.namespace}.svc.{DOMAIN}", f"svc.{DOMAIN}", DOMAIN)
    files = {
        "/etc/hostname": [hostname(pod)],
        "/etc/hosts": [
            "127.0.0.1 localhost",
            "::1 localhost",
            f"{address} {names}",
            *(" ".join((alias.ip, *alias.hostnames)) for alias in pod.spec.host_aliases),
        ],
        "/etc/resolv.conf": [
            f"nameserver {GATEWAY}",
            " ".join(["search", *domains, *pod.spec.dns_config.searches]),
            "options ndots:5",
        ],
        "/etc/nsswitch.conf": [
            "passwd: files",
            "group: files",
            "shadow: files",
            "hosts: files dns",
        ],
        "/etc/passwd": [
            f"root:*:{CONTAINER_ID}:{CONTAINER_ID}:root:/root:{_LOGIN_SHELL}",
            "nobody:*:65534:65534:nobody:/nonexistent:/bin/false",
        ],
        "/etc/group": [f"root:*:{CONTAINER_ID}:", "nogroup:*:65534:"],
        "/etc/shadow": ["root:*:::::::"],
        _LOGIN_SHELL: [
            "#!/bin/sh",
            *(f"export {name}={shlex.quote(env[name])}" for name in _KEPT_ON_LOGIN if name in env),
            'exec /bin/sh "$@"',
        ],
    }
    if Path("/etc/ssh/ssh_config").exists():
        # ssh refuses to include the host's files, whose owner does not exist in the container.
        files["/etc/ssh/ssh_config"] = []
    mounts = []
    for target, lines in files.items():
        source = folder / Path(target).name
        source.write_text("".join(f"{line}\n" for line in lines), errors="surrogateescape")
        source.chmod(0o755 if target == _LOGIN_SHELL else 0o644)
        mounts.append(Mount(source, Path(target)))
    return mounts
