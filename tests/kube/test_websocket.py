"""Answers to an exec that a healthy, recent cluster does not give."""

import asyncio

import pytest
from aiohttp import web

from gpujob.kube import ApiError, Unreachable, connect
from gpujob.kube.exec import ExecError, run_command
from gpujob.kube.websocket import V4, V5

SUCCESS = b'\x03{"status": "Success"}'


async def answer(request, *messages, protocol=V5):
    socket = web.WebSocketResponse(protocols=[protocol])
    await socket.prepare(request)
    for message in messages:
        await socket.send_bytes(message)
    await socket.close()
    return socket


async def run(path, **options):
    async def ignore(_):
        pass

    async with connect(kubeconfig=path) as client:
        return await run_command(client, "a", ["true"], stdout=ignore, stderr=ignore, **options)


async def test_a_rejected_token_is_loaded_again(serve, kubeconfig, tmp_path):
    (token := tmp_path / "token").write_text("expired")

    async def handler(request):
        if request.headers["Authorization"] == "Bearer fresh":
            return await answer(request, SUCCESS)
        token.write_text("fresh")
        return web.Response(status=401)

    assert await run(kubeconfig(await serve(handler), {"tokenFile": str(token)})) == 0


async def test_the_proxy_is_used(serve, kubeconfig):
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 407 Who are you\r\n\r\n")
        writer.close()

    cluster = await serve(lambda request: answer(request, SUCCESS))
    async with await asyncio.start_server(refuse, "127.0.0.1") as proxy:
        cluster["proxy-url"] = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        with pytest.raises(Unreachable, match="the proxy answered with HTTP 407"):
            await run(kubeconfig(cluster))


async def test_a_redirect_is_not_followed(serve, kubeconfig):
    async def handler(_):
        return web.Response(status=302, headers={"Location": "/login"})

    with pytest.raises(ApiError, match="HTTP 302"):
        await run(kubeconfig(await serve(handler)))


async def test_a_connection_that_ends_early_is_no_success(serve, kubeconfig):
    with pytest.raises(Unreachable, match="ended before the command did"):
        await run(kubeconfig(await serve(lambda request: answer(request, b"\x01half"))))


async def test_an_old_server_runs_commands_but_cannot_end_their_input(serve, kubeconfig):
    async def data():
        yield b"text"

    path = kubeconfig(await serve(lambda request: answer(request, SUCCESS, protocol=V4)))
    assert await run(path) == 0
    with pytest.raises(ExecError, match=r"needs Kubernetes 1\.30"):
        await run(path, stdin=data())
