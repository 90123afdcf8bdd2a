import asyncio
import os
import sys
from asyncio.subprocess import PIPE
from pathlib import Path

from tests.support.cluster import Cluster

EXAMPLE = Path(__file__).parents[2] / "examples/runtime/passwords.py"


async def start(kubeconfig):
    environment = {**os.environ, "KUBECONFIG": str(kubeconfig)}
    return await asyncio.create_subprocess_exec(
        sys.executable, EXAMPLE, env=environment, stdout=PIPE, stderr=PIPE
    )


async def test_the_example_makes_and_replaces_a_password(proxy, namespace):
    kubectl = Cluster(proxy.kubeconfig).kubectl
    kubectl("config", "set-context", "--current", "--namespace", namespace)
    kubectl("create", "configmap", "db")
    kubectl("label", "configmap", "db", "example.com/password=true")
    proxy.lose_reply("create", "secrets")

    example = await start(proxy.kubeconfig)
    try:
        kubectl("wait", "--for=create", "secret/db", "--timeout=60s")
        first = kubectl("get", "secret/db", "-o=jsonpath={.data.password}").stdout
        kubectl("delete", "secret/db", "--wait=false")
        line = await asyncio.wait_for(example.stdout.readline(), 30)
        second = kubectl("get", "secret/db", "-o=jsonpath={.data.password}").stdout
    finally:
        example.terminate()
        _, errors = await example.communicate()

    assert line.decode() == f"made a password for {namespace}/db\n"
    assert "" != first != second != ""
    assert [request.status for request in proxy.requests("create", "secrets")] == [201, 201]
    assert example.returncode == 0
    assert b"Traceback" not in errors


async def test_the_example_says_in_one_line_why_it_cannot_start(proxy):
    proxy.fail(status=403, times=2)
    example = await start(proxy.kubeconfig)
    _, errors = await example.communicate()
    assert errors == b"error: the test's proxy refused this with HTTP 403\n"
    assert example.returncode == 1
