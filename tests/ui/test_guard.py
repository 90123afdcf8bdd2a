"""Who gets an answer from the dashboard. It serves even while its cluster does not."""

import json
import queue
import socket
import stat
import webbrowser
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import pytest

import gpujob
from gpujob.ui import posts

POSTS = [
    "/api" + route.path.replace("{namespace}/{name}", "default/job").partition("{")[0]
    for route in posts.ROUTES
]
POSTS = [f"{path}delete" if path.endswith("/") else path for path in POSTS]


@pytest.fixture
async def lonely_client(tmp_path):
    """Its cluster's port is taken, and nothing listens there."""
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        cluster = {"server": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
        config = {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": {}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        async with gpujob.AsyncClient(kubeconfig=tmp_path / "kubeconfig") as client:
            yield client


@pytest.fixture
async def served(lonely_client):
    async with lonely_client.ui(no_browser=True) as url:
        origin, token = url.split("/#token=")
        async with aiohttp.ClientSession(origin) as session:
            yield session, token


async def test_every_route_with_data_needs_the_token(served):
    session, token = served
    for wrong in "", token[:-1], f"{token}0", "é":
        for path in POSTS:
            async with session.post(f"{path}?token={token}", data={"token": wrong}) as reply:
                assert reply.status == 401, path
    for protocols in [], ["gpujob"], ["gpujob", token[::-1]]:
        with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
            await session.ws_connect("/api/live", protocols=protocols)
    async with session.post("/api/check", data={"token": token}) as reply:
        assert reply.status == 204


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 204),
        ({"Host": "rebound.invalid"}, 403),
        ({"Host": "localhost.rebound.invalid"}, 403),
        ({"Host": "127.0.0.1:1", "Origin": "http://127.0.0.1:6006"}, 403),
        ({"Origin": "http://other.invalid"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
async def test_only_its_own_pages_are_answered_even_with_the_token(served, headers, status):
    session, token = served
    async with session.post("/api/check", data={"token": token}, headers=headers) as reply:
        assert reply.status == status
    if status == 403:
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            await session.ws_connect("/api/live", protocols=["gpujob", token], headers=headers)


async def test_the_page_has_no_data_no_cookie_and_a_strict_policy(served):
    session, token = served
    async with session.get("/") as home, session.get("/jobs/default/job/logs") as other:
        assert await home.text() == await other.text()
        assert token not in await home.text()
        assert "Set-Cookie" not in home.headers
        policy = home.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none';")
    assert {word for rule in policy.split(";") for word in rule.split()[1:]} == {"'self'", "'none'"}
    for asset in files("gpujob.ui").joinpath("static").iterdir():
        async with session.get(f"/static/{asset.name}") as reply:
            assert await reply.read() == asset.read_bytes()


async def test_a_cluster_out_of_reach_and_a_wrong_page_are_said_in_words(served):
    session, token = served
    async with session.ws_connect("/api/live", protocols=["gpujob", token]) as live:
        await live.send_json(["/", "/<b>"])
        panels = {}
        while len(panels) < 2:
            panels |= await live.receive_json()
    assert "The cluster cannot be reached" in panels["/"]
    assert "no page /&lt;b&gt;" in panels["/<b>"]


async def test_the_browser_gets_a_private_file_and_never_the_token(lonely_client, monkeypatch):
    monkeypatch.setattr(webbrowser, "open", (opened := queue.Queue()).put)
    async with lonely_client.ui() as url:
        argument = opened.get(timeout=60)
        file = Path(urlsplit(argument).path)
        assert url.partition("token=")[2] not in argument
        assert url in file.read_text()
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        with pytest.raises(gpujob.JobError, match="Address already in use"):
            await lonely_client.ui(port=urlsplit(url).port).__aenter__()
    assert not file.exists()
