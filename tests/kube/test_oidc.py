"""Renewing the token of the kubeconfig's `oidc` auth-provider."""

import asyncio
import base64
import json
import time

import pytest
import yaml
from aiohttp import web

from gpujob.kube import PODS, ConfigError, Unauthorized, Unreachable, connect


def id_token(seconds):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": time.time() + seconds}).encode())
    return f"head.{claims.decode().rstrip('=')}.signature"


class Issuer:
    """Is the cluster too. It accepts each refresh token once, and only the latest ID token."""

    def __init__(self):
        self.renewals, self.token, self.wants_form, self.is_down = 0, id_token(100), False, False

    async def handle(self, request):
        authorization = request.headers.get("Authorization")
        if request.path == "/.well-known/openid-configuration":
            endpoint = {"token_endpoint": str(request.url.with_path("/token"))}
            return web.json_response(endpoint, status=503 if self.is_down else 200)
        if request.path != "/token":
            return web.json_response({}, status=200 if self.token in authorization else 401)
        form = await request.post()
        is_client = authorization == f"Basic {base64.b64encode(b'kube:a%2Fb').decode()}"
        if self.wants_form:
            is_client = (form.get("client_id"), form.get("client_secret")) == ("kube", "a/b")
        if not is_client or form["refresh_token"] != f"refresh-{self.renewals}":
            return web.json_response({"error": "invalid_grant"}, status=400)
        self.renewals, self.token = self.renewals + 1, id_token(100)
        tokens = {"id_token": self.token, "refresh_token": f"refresh-{self.renewals}"}
        return web.json_response(tokens)


@pytest.fixture
def issuer():
    return Issuer()


@pytest.fixture
async def login(issuer, serve, kubeconfig):
    """Writes a kubeconfig, with changes to the provider's settings."""
    cluster = await serve(issuer.handle)
    settings = {
        "idp-issuer-url": f"{cluster['server']}/",
        "idp-certificate-authority": cluster["certificate-authority"],
        "client-id": "kube",
        "client-secret": "a/b",
        "id-token": issuer.token,
        "refresh-token": "refresh-0",
    }
    return lambda changes: kubeconfig(
        cluster, {"auth-provider": {"name": "oidc", "config": settings | changes}}
    )


async def ask(path):
    async with connect(kubeconfig=path) as client:
        await client.get(PODS, "a")


@pytest.mark.parametrize("wants_form", [False, True])
async def test_a_client_outlasts_its_tokens(issuer, login, wants_form, monkeypatch):
    issuer.wants_form, began = wants_form, time.time()
    async with connect(kubeconfig=(path := login({}))) as client:
        for renewals in range(3):
            monkeypatch.setattr(time, "time", lambda: began + renewals * 200)  # noqa: B023
            await client.get(PODS, "a")
            assert issuer.renewals == renewals
    assert issuer.token in str(json.loads(path.read_text()))


async def test_clients_at_once_renew_once_and_store_it_for_kubectl(issuer, login, tmp_path):
    path = login({"id-token": None})
    before = yaml.safe_load(path.read_text())
    text = yaml.safe_dump(before) + "preferences: {naïve: 0123}\n"
    path.write_text(text)
    path.chmod(0o640)
    (link := tmp_path / "link").symlink_to(path)
    await asyncio.gather(*(ask(link) for _ in range(4)))
    stored = before["users"][0]["user"]["auth-provider"]["config"]
    stored |= {"id-token": issuer.token, "refresh-token": "refresh-1"}
    assert yaml.safe_load(path.read_text()) == yaml.safe_load(text) | before
    assert "{naïve: 0123}" in path.read_text()
    assert (issuer.renewals, link.is_symlink(), path.stat().st_mode & 0o777) == (1, True, 0o640)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"refresh-token": "spent"}, ConfigError, "refused to renew the token; log in again"),
        ({"refresh-token": None}, Unauthorized, "log in again"),
        ({"idp-issuer-url": None}, ConfigError, "no idp-issuer-url"),
        ({"idp-certificate-authority": None}, Unreachable, "certificate verify failed"),
        ({}, Unreachable, "HTTP 503"),
    ],
)
async def test_a_failed_renewal_is_explained_and_changes_nothing(
    issuer, login, changes, error, message
):
    issuer.is_down = not changes
    path = login({"id-token": id_token(-1)} | changes)
    before = path.read_text()
    with pytest.raises(error, match=message):
        await ask(path)
    assert path.read_text() == before
