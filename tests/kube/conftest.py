import json
import ssl
from contextlib import AsyncExitStack

import pytest
from aiohttp import web

from gpujob.kube import connect
from gpujob.local.pki import LOOPBACK, Pki


@pytest.fixture
async def client(control_plane):
    async with connect(kubeconfig=control_plane.kubeconfig) as client:
        yield client


@pytest.fixture
def admin(control_plane):
    """The `cluster` and the `user` of the real API server's kubeconfig."""
    config = json.loads(control_plane.kubeconfig.read_text())
    return config["clusters"][0]["cluster"], config["users"][0]["user"]


@pytest.fixture
def kubeconfig(tmp_path):
    """Writes a kubeconfig whose cluster, user and current context share one name."""

    def write(cluster, user=None, name="main", **context):
        config = {
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, **context}}],
        }
        (tmp_path / name).write_text(json.dumps(config))
        return tmp_path / name

    return write


@pytest.fixture
def pki(tmp_path):
    return Pki(tmp_path / "pki")


@pytest.fixture
async def serve(pki):
    """Serves a handler over TLS, and returns the `cluster` of a kubeconfig for it."""

    async def start(handler, certificate=pki.server.certificate, key=pki.server.key):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(certificate, key)
        runner = web.ServerRunner(web.Server(handler, handler_cancellation=True))
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, LOOPBACK, 0, ssl_context=context).start()
        server = f"https://{LOOPBACK}:{runner.addresses[0][1]}"
        return {"server": server, "certificate-authority": str(pki.authority)}

    async with AsyncExitStack() as stack:
        yield start
