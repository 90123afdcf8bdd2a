"""Answers and routes that a healthy API server does not offer."""

import asyncio
import socket
from types import SimpleNamespace

import pytest
from aiohttp import web
from yarl import URL

from gpujob.kube import PODS, ApiError, Throttled, Unreachable, connect, transport
from gpujob.kube.proxies import proxy_for
from gpujob.kube.websocket import V4


@pytest.fixture
def pauses(monkeypatch):
    """The transport's waits, which take no time."""
    pauses = []

    async def sleep(seconds):
        if seconds:
            pauses.append(seconds)
        await asyncio.sleep(0)

    monkeypatch.setattr(transport, "asyncio", SimpleNamespace(sleep=sleep))
    return pauses


def refusing(status, *retry_after):
    """A handler that refuses once for each value of the header, then succeeds."""
    values = list(retry_after)

    async def handler(_):
        if values:
            return web.Response(status=status, headers={"Retry-After": values.pop(0)}, text="Busy")
        return web.json_response({"ok": True})

    return handler


async def test_a_throttled_write_waits_as_long_as_it_is_told(serve, kubeconfig, pauses):
    async with connect(kubeconfig=kubeconfig(await serve(refusing(429, "2", "7")))) as client:
        assert await client.create(PODS, {}) == {"ok": True}
    assert pauses == [2, 7]


@pytest.mark.parametrize(("headers", "waits"), [(["1"] * 9, [1] * 5), (["3600"], []), ([""], [])])
async def test_waiting_is_bounded(serve, kubeconfig, pauses, headers, waits):
    async with connect(kubeconfig=kubeconfig(await serve(refusing(429, *headers)))) as client:
        with pytest.raises(Throttled):
            await client.get(PODS, "a")
    assert pauses == waits


async def test_after_a_server_error_only_a_read_is_repeated(serve, kubeconfig, pauses):
    async with connect(kubeconfig=kubeconfig(await serve(refusing(504, "1", "2")))) as client:
        with pytest.raises(ApiError, match="HTTP 504: Busy"):
            await client.create(PODS, {})
        assert await client.get(PODS, "a") == {"ok": True}
    assert pauses == [2]


async def test_a_closed_port_is_unreachable(kubeconfig):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{unheard.getsockname()[1]}"
        async with connect(kubeconfig=kubeconfig({"server": server})) as client:
            with pytest.raises(Unreachable, match=f"at {server}: connection refused"):
                await client.get(PODS, "a")


async def test_a_dropped_stream_leaves_no_socket_open_for_a_slow_server(serve, kubeconfig):
    async def handler(request):
        reply = web.StreamResponse()
        await reply.prepare(request)
        await reply.write(b'{"type": "ADDED", "object": {}}\n')
        served.append(request.transport)
        request.transport.pause_reading()  # So it never answers the goodbye of TLS.
        await asyncio.Future()

    served = []
    async with connect(kubeconfig=kubeconfig(await serve(handler))) as client:
        watch = client.watch(PODS, resource_version="1")
        await anext(watch)
        (pool,) = client._transport._pools.values()
        (protocol,) = pool.connector._acquired
        ours = protocol.transport.get_extra_info("socket")
        await watch.aclose()
    left_open = ours.fileno() != -1
    served[0].abort()
    assert not left_open


async def test_a_watch_that_ends_inside_an_event_is_unreachable(serve, kubeconfig):
    async def handler(_):
        return web.Response(text='{"type": "ADDED", "object": {}}\n{"type": "DEL')

    async with connect(kubeconfig=kubeconfig(await serve(handler))) as client:
        watch = client.watch(PODS, resource_version="1")
        assert (await anext(watch)).type == "ADDED"
        with pytest.raises(Unreachable, match="middle of an event"):
            await anext(watch)


async def test_no_token_is_sent_without_tls(kubeconfig):
    async def handler(request):
        return web.json_response(dict(request.headers))

    async with await asyncio.get_running_loop().create_server(
        web.Server(handler), "127.0.0.1"
    ) as server:
        cluster = {"server": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"}
        async with connect(kubeconfig=kubeconfig(cluster, {"token": "hush"})) as client:
            assert "Authorization" not in await client.get(PODS, "a")


async def pump(reader, writer):
    try:
        while chunk := await reader.read(65536):
            writer.write(chunk)
    finally:
        writer.close()


async def test_a_body_that_a_proxy_finds_too_large_is_explained(serve, kubeconfig):
    async def handler(_):
        return web.Response(status=413, text="<html><title>413 Request Entity Too Large</title>")

    async with connect(kubeconfig=kubeconfig(await serve(handler))) as client:
        with pytest.raises(ApiError, match=r"a proxy .* as too large .* client_max_body_size"):
            await client.create(PODS, {})


async def test_a_socks_proxy_resolves_the_name_and_carries_every_request(serve, kubeconfig):
    async def handler(request):
        if not (socket := web.WebSocketResponse(protocols=[V4])).can_prepare(request):
            return web.json_response({})
        await socket.prepare(request)
        await socket.send_bytes(b"\1hello")
        return socket

    cluster, names = await serve(handler), []
    target = URL(cluster["server"])

    async def socks(reader, writer):
        async def counted():
            return await reader.readexactly((await reader.readexactly(1))[0])

        await reader.readexactly(1), await counted()
        writer.write(b"\5\2")
        _, *login = await reader.readexactly(1), await counted(), await counted()
        if login != [b"me", b"p@ss"]:
            writer.write(b"\1\1")
            return writer.close()
        writer.write(b"\1\0")
        await reader.readexactly(4)
        names.append(await counted())
        await reader.readexactly(2)
        far_reader, far_writer = await asyncio.open_connection(target.host, target.port)
        writer.write(b"\5\0\0\1" + bytes(6))
        pumps = pump(reader, far_writer), pump(far_reader, writer)
        return await asyncio.gather(*pumps, return_exceptions=True)

    async def ask(password="p%40ss", server_name=target.host):
        changes = {"server": "https://cluster.invalid", "tls-server-name": server_name}
        changes["proxy-url"] = f"socks5://me:{password}@127.0.0.1:{port}"
        async with connect(kubeconfig=kubeconfig(cluster | changes)) as client:
            assert await client.get(PODS, "a") == {}
            async with client.websocket("a", "exec", {}, (V4,)) as channels:
                assert await channels.receive() == (1, b"hello")

    async with await asyncio.start_server(socks, "127.0.0.1") as proxy:
        port = proxy.sockets[0].getsockname()[1]
        await ask()
        assert names == [b"cluster.invalid"] * 2
        with pytest.raises(Unreachable, match="certificate is not trusted"):
            await ask(server_name="another")
        with pytest.raises(Unreachable, match=r"gave no connection .*authentication"):
            await ask(password="wrong")
    with pytest.raises(Unreachable, match=f"the proxy at 127.0.0.1:{port} cannot be reached"):
        await ask()


async def test_proxy_url_tunnels_to_the_cluster(admin, kubeconfig):
    cluster, user = admin
    target, heads, closed = URL(cluster["server"]), [], asyncio.Event()

    async def tunnel(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        far_reader, far_writer = await asyncio.open_connection(target.host, target.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        pumps = pump(reader, far_writer), pump(far_reader, writer)
        await asyncio.gather(*pumps, return_exceptions=True)
        closed.set()

    async with await asyncio.start_server(tunnel, "127.0.0.1") as proxy:
        cluster["proxy-url"] = f"http://me:pw@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        async with connect(kubeconfig=kubeconfig(cluster, user)) as client:
            assert await client.resource_for("v1", "Pod") == PODS
        await asyncio.wait_for(closed.wait(), 30)
    (head,) = heads
    assert head.startswith(f"CONNECT {target.host}:{target.port} ")
    assert "Proxy-Authorization: Basic bWU6cHc=" in head


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        ("api.example.com", "", True),
        ("api.example.com", "other.org, example.com", False),
        ("api.example.com", ".example.com:443", False),
        ("api.example.com", "example.com:80,ample.com", True),
        ("api.example.com", "*", False),
        ("192.0.2.7", "192.0.2.0/24", False),
        ("192.0.2.7", "192.0.2.8", True),
        ("127.0.0.1", "", False),
        ("[::1]", "", False),
    ],
)
def test_the_environment_chooses_the_proxy(host, no_proxy, proxied, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    monkeypatch.delenv("no_proxy", raising=False)
    expected = URL("http://proxy.invalid:3128") if proxied else None
    assert proxy_for(URL(f"https://{host}"), "") == expected
