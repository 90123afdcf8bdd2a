"""Addresses and names. Every name here ends inside the cluster, so no lookup leaves it."""

import pytest

from gpujob.kube import SERVICES
from tests.local.support import python, sh

pytestmark = pytest.mark.sandbox("a name server, and a network for each pod")

SERVE = """
import socket, sys
server = socket.create_server(("", 22))
while True:
    server.accept()[0].sendall(sys.argv[1].encode())
"""

LOOK_UP = """
import socket, sys
for name in sys.argv[1:]:
    try:
        print(socket.gethostbyname(name))
    except OSError:
        print("unknown")
"""

HEADLESS = {"clusterIP": "None", "selector": {"job": "train"}}


async def add_server(pods, name, reply="", subdomain="train", **fields):
    container = python(SERVE, args=[reply], readinessProbe={"tcpSocket": {"port": 22}}, **fields)
    await pods.create(
        name, container, hostname=name, subdomain=subdomain, labels={"job": subdomain}
    )
    return (await pods.ready(name))["status"]["podIP"]


async def test_a_pods_own_name_is_its_address(pods):
    script = (
        "import socket; name = socket.gethostname();"
        "print(name, socket.getfqdn(), socket.gethostbyname(name), socket.gethostbyname('db'))"
    )
    aliases = [{"ip": "10.244.9.9", "hostnames": ["db"]}]
    (line,) = await pods.output(
        "a", python(script), hostname="h", subdomain="s", hostAliases=aliases
    )
    address = (await pods.get("a"))["status"]["podIP"]
    assert line.split() == ["h", f"h.s.{pods.namespace}.svc.cluster.local", address, "10.244.9.9"]


async def test_names_resolve_as_on_a_cluster(pods):
    await pods.add(SERVICES, "train", spec=HEADLESS)
    await pods.add(SERVICES, "head", spec={"selector": {"job": "train"}, "ports": [{"port": 22}]})
    address = await add_server(pods, "w0")
    space = pods.namespace
    known = [
        f"w0.train{end}"
        for end in ("", f".{space}", f".{space}.svc", f".{space}.svc.cluster.local")
    ]
    known += ["train", "head", "W0.Train"]
    unknown = ["w0.train.default.svc.cluster.local.", f"w0.head.{space}.svc.cluster.local."]
    lines = await pods.output("client", python(LOOK_UP, args=known + unknown))
    assert lines == [address] * len(known) + ["unknown"] * len(unknown)

    reverse = python(f"import socket; print(socket.gethostbyaddr('{address}')[0])")
    assert await pods.output("reverse", reverse) == [f"w0.train.{space}.svc.cluster.local"]


async def test_a_pod_that_is_not_ready_has_a_name_only_if_its_service_says_so(pods):
    await pods.add(SERVICES, "train", spec=HEADLESS)
    never_ready = sh("sleep 1000", readinessProbe={"tcpSocket": {"port": 1}})
    await pods.create("w0", never_ready, hostname="w0", subdomain="train", labels={"job": "train"})
    pod = await pods.until("w0", lambda pod: pod["status"]["phase"] == "Running")
    look_up = python(LOOK_UP, args=[f"w0.train.{pods.namespace}.svc.cluster.local."])
    assert await pods.output("before", look_up) == ["unknown"]
    await pods.patch("train", {"spec": {"publishNotReadyAddresses": True}}, SERVICES)
    assert await pods.output("after", look_up) == [pod["status"]["podIP"]]


async def test_a_peer_is_found_once_it_exists_and_again_once_it_is_replaced(pods):
    client = """
import socket, time
print("asking")
while True:
    try:
        print(socket.create_connection(("w0.train", 22), 0.2).recv(99).decode())
    except OSError:
        pass
    time.sleep(0.05)
"""
    await pods.add(SERVICES, "train", spec=HEADLESS)
    await pods.create("client", python(client))
    await pods.printed("client", "asking")
    first = await add_server(pods, "w0", "first")
    await pods.printed("client", "first")
    await pods.delete("w0")
    await pods.gone("w0")
    assert await add_server(pods, "w0", "second") != first
    await pods.printed("client", "second")


async def test_two_jobs_on_one_port_never_meet(pods):
    for job in "one", "two":
        await pods.add(SERVICES, job, spec={"clusterIP": "None", "selector": {"job": job}})
        await add_server(pods, f"{job}-0", reply=job, subdomain=job)
    script = """
import socket
for name in "one-0.one", "two-0.two":
    print(socket.create_connection((name, 22)).recv(99).decode())
"""
    assert await pods.output("client", python(script)) == ["one", "two"]
