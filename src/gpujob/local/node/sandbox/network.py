"""The pods' network: a bridge in a namespace of its own, and a veth link to it from each pod."""

import itertools
import os
import socket
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Network
from pathlib import Path

from pyroute2 import IPRoute, NetlinkError

from gpujob.local.node.sandbox.namespaces import Namespaces

POD_NETWORK = IPv4Network("10.244.0.0/16")
GATEWAY = str(POD_NETWORK[1])

_TUN = "/dev/net/tun"


@dataclass(frozen=True)
class Attachment:
    address: str
    namespaces: Namespaces


class Network:
    def __init__(self) -> None:
        self._gateway = Namespaces("gateway")
        self._bridge = self._gateway.run(_create_bridge)
        self._in_use = {GATEWAY: ""}  # Each address, with its pod's node.
        self._islands: dict[str, int] = {}  # By disconnected node, the bridge of its pods alone.
        # In rotation, so that a peer which remembers an address does not meet a stranger there.
        self._addresses = itertools.cycle(map(str, POD_NETWORK.hosts()))

    def attach(self, hostname: str, node: str) -> Attachment:
        """Give a pod its namespaces and an address on the bridge. Raises OSError."""
        address = next(address for address in self._addresses if address not in self._in_use)
        namespaces, bridge = Namespaces(hostname), self._islands.get(node, self._bridge)
        try:
            self._gateway.run(lambda: _create_link(bridge, namespaces.net, address))
            namespaces.run(lambda: _configure_pod(address))
        except (OSError, NetlinkError) as error:
            namespaces.close()
            raise OSError(f"cannot connect the pod to the bridge: {error}") from error
        self._in_use[address] = node
        return Attachment(address, namespaces)

    def detach(self, attachment: Attachment) -> None:
        attachment.namespaces.close()  # The kernel removes the link with the namespace.
        del self._in_use[attachment.address]

    def disconnect(self, node: str) -> None:
        """Move the node's pods to a bridge of their own. Packets to and from others are lost."""
        self._islands[node] = self._gateway.run(lambda: _create_island(node))
        self._move(node, self._islands[node])

    def reconnect(self, node: str) -> None:
        island = self._islands.pop(node)
        self._move(node, self._bridge)
        self._gateway.run(lambda: _delete_link(island))

    def _move(self, node: str, bridge: int) -> None:
        def move() -> None:
            with IPRoute() as netlink:
                for address in (a for a, owner in self._in_use.items() if owner == node):
                    with suppress(OSError, NetlinkError):  # Its pod is going.
                        netlink.link("set", index=socket.if_nametoindex(address), master=bridge)

        self._gateway.run(move)

    def dns_socket(self) -> socket.socket:
        """Open the name server's socket at the gateway's address, where only pods can reach it."""
        server = self._gateway.run(lambda: socket.socket(type=socket.SOCK_DGRAM))
        server.bind((GATEWAY, 53))
        return server

    def connect_outside(self, pasta: Path) -> None:
        """Route the bridge through pasta. Raises OSError, with the reason, where that fails."""
        try:
            os.close(os.open(_TUN, os.O_RDWR))
        except OSError as error:
            raise OSError(f"{_TUN} cannot be opened ({error.strerror})") from error
        command: list[str | Path] = [
            *(pasta, "--quiet", "--ipv4-only", "--config-net", "--runas", "0:0"),
            *("--netns-only", "--netns", f"/proc/{os.getpid()}/fd/{self._gateway.net}"),
            *("--no-netns-quit", "--ns-ifname", "outside"),
            *("--address", "10.243.0.2", "--netmask", "30", "--gateway", "10.243.0.1"),
            # Nothing is forwarded inwards, and the host's loopback stays out of reach.
            *("-t", "none", "-u", "none", "-T", "none", "-U", "none", "--no-map-gw"),
        ]
        # It returns once the link is up, and leaves a daemon in our PID namespace.
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode != 0:
            last_line = result.stderr.strip().rpartition("\n")[2]
            raise OSError(f"pasta failed ({last_line})")


def _create_bridge() -> int:
    _set("ipv4/ip_forward", 1)
    with IPRoute() as netlink:
        # Left unset, a bridge's hardware address changes as links come and go.
        netlink.link("add", ifname="pods", kind="bridge", address=_hardware_address(GATEWAY))
        return _bring_up(netlink, "pods", GATEWAY)


def _create_island(name: str) -> int:
    with IPRoute() as netlink:
        netlink.link("add", ifname=name, kind="bridge", state="up")
    _set(f"ipv4/conf/{name}/arp_ignore", 8)  # Or the gateway would answer there too.
    return socket.if_nametoindex(name)


def _delete_link(index: int) -> None:
    with IPRoute() as netlink:
        netlink.link("del", index=index)


def _create_link(bridge: int, pod_namespace: int, address: str) -> None:
    hardware = _hardware_address(address)
    peer = {"ifname": "eth0", "net_ns_fd": pod_namespace, "address": hardware}
    with IPRoute() as netlink:
        netlink.link("add", ifname=address, kind="veth", peer=peer, master=bridge, state="up")


def _configure_pod(address: str) -> None:
    _set("ipv4/ip_unprivileged_port_start", 0)  # Containers may use port 22, as root could.
    if Path("/proc/sys/net/ipv6").exists():
        _set("ipv6/conf/eth0/disable_ipv6", 1)  # Libraries would pick a link-local address.
    with IPRoute() as netlink:
        netlink.link("set", index=socket.if_nametoindex("lo"), state="up")
        _bring_up(netlink, "eth0", address)
        netlink.route("add", dst="0.0.0.0/0", gateway=GATEWAY)


def _bring_up(netlink: IPRoute, name: str, address: str) -> int:
    index = socket.if_nametoindex(name)
    netlink.addr("add", index=index, address=address, prefixlen=POD_NETWORK.prefixlen)
    netlink.link("set", index=index, state="up")
    return index


def _hardware_address(address: str) -> str:
    return "02:00:" + socket.inet_aton(address).hex(":")


def _set(setting: str, value: int) -> None:
    Path("/proc/sys/net", setting).write_text(str(value))
