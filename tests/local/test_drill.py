"""`local disconnect` and `local reconnect`."""

import asyncio

import pytest

from gpujob.local import LocalClusterError
from gpujob.local.drill import set_connected
from tests.local.support import eventually, python

# It writes down, again and again, which of the addresses in the file `peers` take a connection.
LOOKS_AROUND = """
import os, pathlib, socket, sys, time
server, folder = socket.create_server(("", 80), backlog=4096), pathlib.Path(sys.argv[1])
def answers(address):
    with socket.socket() as connection:
        connection.settimeout(0.3)
        return connection.connect_ex((address, 80)) == 0
while True:
    time.sleep(0.05)
    draft = folder / f"{sys.argv[2]}.draft"
    draft.write_text(" ".join(str(answers(a)) for a in (folder / "peers").read_text().split()))
    draft.replace(folder / sys.argv[2])
"""


@pytest.mark.sandbox("a network to cut")
async def test_a_disconnected_node_runs_on_alone_and_catches_up_when_it_returns(
    pods, local_cluster
):
    folder = local_cluster.workdir / pods.namespace
    folder.mkdir()
    (folder / "peers").touch()
    nodes = {"a": "local-0", "b": "local-1", "c": "local-1"}
    for name, node in nodes.items():
        await pods.create(name, python(LOOKS_AROUND, args=[str(folder), name]), nodeName=node)
    addresses = [(await pods.ready(name))["status"]["podIP"] for name in nodes]
    (folder / "peers").write_text(" ".join(addresses))

    async def sees(name, *answers):
        async def look():
            return (folder / name).exists() and (folder / name).read_text() == text

        text = " ".join(map(str, answers))
        await eventually(look)

    await sees("a", True, True, True)
    set_connected(local_cluster.kubeconfig, "local-1", is_connected=False)
    try:
        logs = asyncio.create_task(pods.logs("b"))
        await pods.delete("c", grace_seconds=0)
        await pods.create("late", python("pass"), nodeName="local-1")
        await sees("a", True, False, False)
        await sees("b", False, True, True)
        assert not logs.done()
        assert (await pods.get("late"))["status"]["phase"] == "Pending"
    finally:
        set_connected(local_cluster.kubeconfig, "local-1", is_connected=True)
    await sees("a", True, True, False)
    assert (await logs, (await pods.ended("late"))["status"]["phase"]) == ("", "Succeeded")


def test_a_node_that_does_not_exist_is_refused_with_those_that_do(local_cluster):
    with pytest.raises(LocalClusterError, match="Its nodes are local-0, local-1"):
        set_connected(local_cluster.kubeconfig, "local-9", is_connected=False)
