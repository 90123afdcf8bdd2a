"""The real scheduler on 2 nodes of 2 GPUs, with ranks that wait for each other."""

import json

import pytest

from gpujob.kube import PODS, connect
from tests.gang.stand_ins import condition, gone
from tests.support.specs import short
from tests.support.stage import GPUJOBS, Stage

# Rank 0 answers only when all the others are connected at once, so no part of a gang can finish.
BARRIER = """
import os, signal, socket, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)  # As process 1 of a container does.
port = int(os.environ["MASTER_PORT"])
if os.environ["GPUJOB_INDEX"] == "0":
    server = socket.create_server(("", port))
    peers = [server.accept()[0] for _ in range(int(sys.argv[1]) - 1)]
    for peer in peers:
        peer.send(b"!")
    sys.exit()
while True:
    try:
        if socket.create_connection((os.environ["MASTER_ADDR"], port)).recv(1):
            break
    except OSError:
        time.sleep(0.2)
"""


def ranks(count):
    return short(count, 1, command=["python", "-Sc", BARRIER, str(count)], plugins={"pytorch": []})


@pytest.fixture
async def stage(local_cluster):
    async with connect(kubeconfig=local_cluster.kubeconfig) as client:
        stage = Stage(client, None, local_cluster.create_namespace())
        yield stage
        for job in await stage.all(GPUJOBS):
            await stage.delete(GPUJOBS, job)
        local_cluster.kubectl("delete", "pods", "--all", "-n", stage.namespace, "--grace-period=1")
        await gone(stage, PODS)


@pytest.mark.parametrize("behind_a_giant", [False, pytest.param(True, marks=pytest.mark.slow)])
async def test_three_gangs_of_three_all_finish(stage, behind_a_giant):
    if behind_a_giant:
        await stage.submit(ranks(5), "giant")
        await stage.message("can never fit", "giant")
    for name in "abc":
        await stage.submit(ranks(3), name)
    for name in "abc":
        status = await stage.status(name, where=lambda s: condition(s, "Finished"))
        assert status["phase"] == "Succeeded", json.dumps(status)
        assert (status["attempt"], status["retryCount"], status["disruptionCount"]) == (0, 0, 0)
        assert "failures" not in status
        assert condition(status, "AtomicPlacement")["status"] == "False"
    if behind_a_giant:
        status = await stage.message("can never fit", "giant")
        assert status["phase"] == "Pending"
        assert status["givenBack"]["count"] > 0
