"""Changes to a pod that several plugins make, and the limits on their size."""

from collections.abc import Iterable, Mapping

from gpujob.api.draft import PodDraft, literal
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.names import MAX_NAME_LENGTH

_VARIABLE_BYTES = 128 * 1024  # Linux refuses to start a program with a longer NAME=value and NUL.
_CONFIG_MAP_BYTES = 1024 * 1024


def set_env(
    containers: Iterable[Object], variables: Mapping[str, str | int], *, override: bool = True
) -> None:
    """Give each container these variables, as plain text.

    They replace the container's own of the same name, or yield to them if `override` is false.
    """
    entries = [{"name": name, "value": literal(str(value))} for name, value in variables.items()]
    add_env(containers, entries, override=override)


def set_rank(pod: PodDraft, variables: Mapping[str, str | int]) -> None:
    """Set a pod's rank variables. Init containers meet no peer, so their own values stay."""
    set_env(pod.containers, variables)
    set_env(pod.init_containers, variables, override=False)


def add_env(containers: Iterable[Object], entries: list[Object], *, override: bool = True) -> None:
    """Add entries to each container's `env`, first, so that the user's can refer to them."""
    names = {entry["name"] for entry in entries}
    for container in containers:
        own = [e for e in container.get("env", ()) if not (override and e["name"] in names)]
        taken = {entry["name"] for entry in own}
        container["env"] = [dict(entry) for entry in entries if entry["name"] not in taken] + own


def add_port(
    pod: PodDraft, containers: Iterable[Object], name: str, number: int, *, listens: bool = True
) -> None:
    """Declare a TCP port in each container that does not have it.

    On the host's network that keeps others with the port off the node, so only a pod that
    `listens` declares it there.
    """
    if pod.spec.get("hostNetwork") and not listens:
        return
    for container in containers:
        # On the host's network each port is a host port, which a pod may claim only once.
        rivals = [container, *(pod.containers if pod.spec.get("hostNetwork") else ())]
        if any(_is_tcp(port, number) for rival in rivals for port in rival.get("ports", ())):
            continue
        ports = container.setdefault("ports", [])
        is_free = all(port.get("name") != name for port in ports)
        ports.append({**({"name": name} if is_free else {}), "containerPort": number})


def _is_tcp(port: Object, number: int) -> bool:
    return port.get("containerPort") == number and port.get("protocol", "TCP") == "TCP"


def share_memory(pod: PodDraft) -> None:
    """Mount memory at /dev/shm. The default has 64 MiB, which data loaders and NCCL soon fill."""
    mounts = (mount for c in pod.containers for mount in c.get("volumeMounts", ()))
    if pod.spec.get("hostIPC") or any(m["mountPath"].rstrip("/") == "/dev/shm" for m in mounts):
        return
    volume = {"name": "gpujob-shm", "emptyDir": {"medium": "Memory"}}
    pod.add_volume(volume, {"mountPath": "/dev/shm"}, pod.containers)


def volume_name(job: Job, suffix: str) -> str:
    """`<job>-<suffix>`, cut to a DNS label. It need only be unique within the pod."""
    return f"{job.name[: MAX_NAME_LENGTH - len(suffix) - 1]}-{suffix}".replace(".", "-")


def fits_variable(name: str, value: str) -> bool:
    return len(f"{name}={value}\0".encode()) <= _VARIABLE_BYTES


def fits_config_map(data: Mapping[str, str]) -> bool:
    return sum(len(f"{key}{value}".encode()) for key, value in data.items()) <= _CONFIG_MAP_BYTES
