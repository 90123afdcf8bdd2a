"""Rewrites what a pod is told, since it has no mounts, name server or ports of its own.

- A path in one of gpujob's own volumes becomes the path of that volume's folder.
- A pod's name becomes its loopback address.
- The port on which a framework's ranks meet becomes one that no other job has. These servers
  listen on every address, so an address of their own would not keep two jobs apart.
"""

import contextlib
import json
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from gpujob.inpod.launch import FIRST_ORDER_VARIABLE
from gpujob.local.node.names import DOMAIN, hostname
from gpujob.local.node.objects import Pod
from gpujob.local.node.plain.addresses import Loopback, Reservations

T = TypeVar("T")

_LABEL = "[a-z0-9-]{1,63}"
# The variables in which plugins name pods. Those of the first kind give a port with each name.
_SERVERS = ("JAX_COORDINATOR_ADDRESS", "TF_CONFIG")
_HOSTS = re.compile(rf"(PET_)?MASTER_ADDR|VC_\w+_HOSTS|{'|'.join(_SERVERS)}")
_MASTER_PORT = re.compile(r"(master[-_]port[=\0 ])(\d+)\b", re.IGNORECASE)


class Rewriter:
    """Rewrites text for one pod, and keeps the addresses and ports that it named until `close`."""

    def __init__(
        self, pod: Pod, loopback: Loopback, paths: Callable[[], Mapping[str, Path]]
    ) -> None:
        """Work out which names and ports in the pod's spec need rewriting.

        `paths` gives the folder that stands for each of gpujob's own mounts.
        """
        self._pod = pod
        self._loopback = loopback
        self._paths = paths
        self._taken: dict[Hashable, Any] = {}
        self._reservations = contextlib.ExitStack()
        subdomain = pod.spec.subdomain
        self._name = f"{hostname(pod)}.{subdomain}" if subdomain else pod.uid
        variables = [each for container in pod.spec.containers for each in container.env]
        self._master_ports = {v.value for v in variables if v.name == "MASTER_PORT"}
        servers = " ".join(v.value for v in variables if v.name in _SERVERS)
        self._server_ports = set(re.findall(rf"\.{subdomain}:(\d+)", servers))
        # In other text, only `<job>-<task>-<index>.<job>` counts: `train.train` may be a module.
        self._pod_name = self._pattern(rf"(?P<job>{_LABEL})-{_LABEL}-\d+\.(?P=job)")
        self._any_name = self._pattern(rf"{_LABEL}\.{subdomain}") if subdomain else self._pod_name

    @property
    def own_address(self) -> str:
        return self._take(self._loopback.addresses, self._pod.namespace, self._name)

    @property
    def job_address(self) -> str:
        """An address that is the same for all pods of the job."""
        return self._take(self._loopback.addresses, self._pod.owner)

    def own_port(self, port: int) -> int:
        """Return the port that this pod listens on in place of the one that it asked for."""
        return int(self._port(self._name, str(port)))

    def text(self, text: str) -> str:
        text = _MASTER_PORT.sub(lambda match: match[1] + self._port(None, match[2]), text)
        return self.paths(self._pod_name.sub(self._peer, text))

    def hosts(self, text: str) -> str:
        """Rewrite a text that is known to hold names of pods."""
        return self._any_name.sub(self._peer, text)

    def paths(self, text: str, paths: Mapping[str, Path] | None = None) -> str:
        """Replace these paths, or by default those of gpujob's own mounts."""
        if not (paths := paths or self._paths()):
            return text
        longest_first = "|".join(map(re.escape, sorted(paths, reverse=True)))
        whole = rf"(?<![\w./~)}}-])(?:{longest_first})(?![\w.-])"
        return re.sub(whole, lambda match: str(paths[match[0]]), text)

    def command(self, words: Sequence[str]) -> list[str]:
        """Rewrite the words as one text, since a port may be the word after its host or flag."""
        if any("\0" in word for word in words):  # It cannot be started.
            return [*words]
        return self.text("\0".join(words)).split("\0")

    def variable(self, name: str, value: str) -> str:
        if name == FIRST_ORDER_VARIABLE:
            return self.order(value)
        if name.endswith("MASTER_PORT"):
            return self._port(None, value)
        return self.text(self.hosts(value) if _HOSTS.fullmatch(name) else value)

    def order(self, text: str) -> str:
        """Rewrite a supervisor's order, which has the next attempt's command and variables."""

        def rewrite(part: Any, field: str = "") -> Any:
            match part:
                case [*pairs] if field == "env":
                    return [(name, self.variable(name, value)) for name, value in pairs]
                case [_, *_] if field == "command":
                    return self.command(part)
                case list():
                    return [*map(rewrite, part)]
                case dict():
                    return {key: rewrite(value, key) for key, value in part.items()}
            return self.text(part) if isinstance(part, str) else part

        with contextlib.suppress(ValueError, TypeError):  # The supervisor ignores a spoilt one.
            return json.dumps(rewrite(json.loads(text)), ensure_ascii=False, separators=(",", ":"))
        return text

    def close(self) -> None:
        self._reservations.close()
        self._taken.clear()

    def _pattern(self, name: str) -> re.Pattern[str]:
        domain = rf"\.(?P<namespace>{_LABEL})\.svc(?:\.{DOMAIN})?|\.{self._pod.namespace}"
        port = r"(?P<separator>[:\0])(?P<port>\d+)\b"
        return re.compile(rf"(?<![\w.-])(?P<name>{name})(?:{domain})?(?![\w.-])(?:{port})?")

    def _peer(self, match: re.Match[str]) -> str:
        name, namespace = match["name"], match["namespace"] or self._pod.namespace
        address = self._take(self._loopback.addresses, namespace, name)
        port = match["separator"] + self._port(name, match["port"]) if match["port"] else ""
        return address + port

    def _port(self, host: str | None, port: str) -> str:
        """The port that stands for a rendezvous port on this machine.

        PyTorch has one server for the job, wherever rank 0 is. Others have one in each pod.
        """
        if port in self._master_ports and port.isdecimal() and int(port):
            return str(self._take(self._loopback.ports, self._pod.owner, port))
        if port in self._server_ports and host:
            return str(self._take(self._loopback.ports, self._pod.owner, host, port))
        return port

    def _take(self, pool: Reservations[T], *key: str) -> T:
        if (pool, key) not in self._taken:
            self._taken[pool, key] = self._reservations.enter_context(pool.using(key))
        value: T = self._taken[pool, key]
        return value
