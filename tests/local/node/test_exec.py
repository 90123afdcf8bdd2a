"""The node's side of exec and port-forward."""

import asyncio
import os

import pytest

from gpujob.kube import ApiError
from gpujob.kube.exec import run_command
from tests.local.support import eventually, sh, terminated, wait_for_file, waiting

SURROUNDINGS = (
    "id -u; pwd; hostname; echo $GREETING; cat /scratch/note; grep CapEff /proc/self/status; "
    "cd /proc/self/ns; readlink ipc mnt net pid user uts"
)


async def run(pods, pod, *command, output=None, **options):
    output = bytearray() if output is None else output

    async def keep(data):
        output.extend(data)

    code = await run_command(
        pods.client, pod, command, namespace=pods.namespace, stdout=keep, stderr=keep, **options
    )
    return code, bytes(output)


@pytest.mark.sandbox("namespaces to compare")
async def test_a_command_sees_what_its_container_sees(pods):
    main = sh(
        f"echo noted > note; ({SURROUNDINGS}) > seen; mv seen ready; sleep 600",
        env=[{"name": "GREETING", "value": "hello"}],
        volumeMounts=[{"name": "scratch", "mountPath": "/scratch"}],
        workingDir="/scratch",
    )
    await pods.create("a", sh("sleep 600", "other"), main, volumes=[{"name": "scratch"}])
    await pods.ready("a")
    script = f"{wait_for_file('/scratch/ready')}; cat /scratch/ready"
    _, seen = await run(pods, "a", "sh", "-c", script, container="main")
    assert seen.startswith(b"1000\n/scratch\na\nhello\nnoted\n")
    assert await run(pods, "a", "sh", "-c", SURROUNDINGS, container="main") == (0, seen)
    assert await run(pods, "a", "test", "-e", "/scratch/note", container="other") == (1, b"")
    odd = os.fsdecode(b"\xff +&")
    assert await run(pods, "a", "printf", "%s|", odd, "", container="main") == (0, b"\xff +&||")


async def test_a_command_ends_with_its_container_or_its_client(pods, tmp_path):
    await pods.create("a", sh(wait_for_file(tmp_path / "end")))
    await pods.ready("a")

    async def start():
        output = bytearray()
        task = asyncio.create_task(run(pods, "a", "sh", "-c", "echo $$; sleep 600", output=output))
        return task, int(await eventually(lambda: asyncio.sleep(0, output)))

    abandoned, pid = await start()
    abandoned.cancel()
    assert await run(pods, "a", "sh", "-c", f"while [ -e /proc/{pid} ]; do sleep .05; done") == (
        0,
        b"",
    )

    cut_short, _ = await start()
    await run(pods, "a", "touch", str(tmp_path / "end"))
    assert (await cut_short)[0] == 137
    assert terminated(await pods.ended("a"))["exitCode"] == 0


async def test_kubectl_can_exec(pods, local_cluster):
    await pods.create("a", sh("sleep 600"))
    await pods.ready("a")
    command = ("exec", "-i", "a", "-n", pods.namespace, "--", "sh", "-c", "cat; exit 3")
    result = local_cluster.kubectl(*command, stdin="hello", check=False)
    assert (result.returncode, result.stdout) == (3, "hello")


async def test_a_container_that_is_not_running_is_refused(pods):
    await pods.create("a", sh("true"), volumes=[{"name": "v", "secret": {"secretName": "absent"}}])
    await pods.until("a", waiting)
    with pytest.raises(ApiError, match="the container is not running"):
        await run(pods, "a", "true")
