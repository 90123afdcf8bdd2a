"""Following logs over a network that keeps failing."""

import asyncio
from contextlib import aclosing, asynccontextmanager, suppress

from yarl import URL

import gpujob
from gpujob.kube import NotFound
from gpujob.sdk.logs import Selection, connection
from gpujob.sdk.logs.pods import list_pods
from gpujob.sdk.logs.reader import Reader
from tests.support.proxy import Proxy

# Each burst is half printed when it pauses, and repeats its lines within one second.
BURSTS = """
for burst in 0 1 2; do
  seq 500; printf 'same\\nsame\\npause\\nhalf'
  until [ -e "$GATE/$burst" ]; do sleep 0.05; done
  echo ' and half'
done
"""


@asynccontextmanager
async def relay(server):
    """Yields another address of the server, and a function that breaks every connection to it."""
    target, transports, handlers = URL(server), [], []

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def handle(reader, writer):
        handlers.append(asyncio.current_task())
        far_reader, far_writer = await asyncio.open_connection(target.host, target.port)
        transports.extend([writer.transport, far_writer.transport])
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    def cut():
        while transports:
            transports.pop().abort()

    async with await asyncio.start_server(handle, target.host, 0) as listener:
        yield str(target.with_port(listener.sockets[0].getsockname()[1])), cut
    cut()
    await asyncio.gather(*handlers)


async def test_cut_connections_lose_and_repeat_no_line(user, tmp_path):
    job = gpujob.job(["sh", "-c", BURSTS], env={"GATE": str(tmp_path)})
    async with gpujob.AsyncClient(kubeconfig=user.kubeconfig) as direct:
        server = direct.kube.server
    heard = []
    async with (
        relay(server) as (address, cut),
        gpujob.AsyncClient(kubeconfig=user.through(user.kubeconfig, server=address)) as client,
    ):
        async for line in client.logs(await client.submit(job), follow=True):
            if line.text == "pause":
                cut()
                (tmp_path / str(heard.count("pause"))).touch()
            heard.append(line.text)
    assert heard == [*map(str, range(1, 501)), "same", "same", "pause", "half and half"] * 3


async def test_a_connection_that_dies_without_a_sign_is_replaced(user, monkeypatch):
    monkeypatch.setattr(connection, "_SILENCE_SECONDS", 2)
    async with gpujob.AsyncClient(kubeconfig=user.kubeconfig) as client:
        real = client.kube.logs

        async def dead(*_, **__):
            monkeypatch.setattr(client.kube, "logs", real)
            yield await asyncio.Future()

        monkeypatch.setattr(client.kube, "logs", dead)
        job = await client.submit(gpujob.job(["sh", "-c", "echo up; exec sleep 600"]))
        async with aclosing(client.logs(job, follow=True)) as lines:
            assert (await anext(lines)).text == "up"


async def test_a_log_that_is_missing_for_a_moment_is_asked_for_again(user, tmp_path):
    with Proxy(user.cluster.kubeconfig, tmp_path) as proxy:
        fault = proxy.fail("get", "pods/log", status=404, times=2)
        async with gpujob.AsyncClient(kubeconfig=user.through(proxy.kubeconfig)) as client:
            job = await client.submit(gpujob.job(["echo", "hi"]))
            assert [line.text async for line in client.logs(job, follow=True)] == ["hi"]
    assert fault.hits == 2


async def test_a_container_may_stop_at_any_moment_of_a_refused_request(user, tmp_path):
    with Proxy(user.cluster.kubeconfig, tmp_path) as proxy:
        async with gpujob.AsyncClient(kubeconfig=user.through(proxy.kubeconfig)) as client:
            [pod] = await list_pods(
                client.kube, await client.wait(await client.submit(gpujob.job(["true"])))
            )
            proxy.fail("get", "pods/log", status=404)
            connector = connection.Connector(client.kube, pod, pod.containers[0].name, None)
            reading = asyncio.ensure_future(anext(connector.read()))
            while not reading.done():
                connector.expect_end()
                await asyncio.sleep(0)
            assert isinstance(reading.exception(), NotFound)


async def test_a_reader_does_not_take_the_next_attempts_log_for_its_own(user):
    command = ["sh", "-c", "echo attempt $GPUJOB_ATTEMPT; exec sleep 600"]
    async with gpujob.AsyncClient(kubeconfig=user.kubeconfig) as client:
        job = await client.wait(await client.submit(gpujob.job(command)), until="Running")
        [old] = await list_pods(client.kube, job)
        await client.wait(await client.restart(job), until="Running")
        reader = Reader(client.kube, job, old, old.containers[0], Selection(), None)
        assert [line async for batch in reader.follow() for line in batch] == []
