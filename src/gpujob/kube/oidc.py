"""The kubeconfig's `oidc` auth-provider: an ID token, which a refresh token renews.

As kubectl does, this writes both back to the kubeconfig. An issuer may accept a refresh token only
once, so keeping the new one to ourselves would log kubectl out.
"""

import asyncio
import base64
import fcntl
import math
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode
from urllib.request import Request, urlopen

import msgspec
import yaml

from gpujob.kube.credentials import Credentials, bearer, read_file
from gpujob.kube.errors import ConfigError, Unreachable
from gpujob.kube.kubeconfig import AuthProvider, Cluster
from gpujob.kube.tls import tls_context

_EARLY_SECONDS = 10  # For clocks that differ.
_REPLY_SECONDS = 30
_TEXT = "tag:yaml.org,2002:str"


class _Claims(msgspec.Struct):
    exp: float


class _Issuer(msgspec.Struct):
    token_endpoint: str


class _Tokens(msgspec.Struct):
    id_token: str = ""
    refresh_token: str = ""


async def oidc_credentials(provider: AuthProvider) -> Credentials:
    token = str(provider.config.get("id-token", ""))
    if _expiry(token) <= time.time() and provider.config.get("refresh-token"):
        # A thread outlasts a Ctrl-C, and so never spends a refresh token without storing the next.
        token = await asyncio.to_thread(_renew, provider)
    if not token:
        raise ConfigError("the auth-provider 'oidc' has no token; log in again")
    return Credentials(bearer(token), expires=_expiry(token))


def _expiry(token: str) -> float:
    """When to renew the token. Of one that cannot be read, the cluster is the judge."""
    with suppress(IndexError, ValueError):
        claims = base64.urlsafe_b64decode(token.split(".")[1] + "==")
        return msgspec.json.decode(claims, type=_Claims).exp - _EARLY_SECONDS
    return math.inf if token else 0


def _renew(provider: AuthProvider) -> str:
    file = Path(provider.file).resolve()
    try:
        # Make the folder for the new file first: a token that could not be stored must not be asked
        # for.
        with _locked(file.parent), tempfile.TemporaryDirectory(dir=file.parent) as drafts:
            stored = _settings(yaml.compose(file.read_bytes()), provider.user)
            latest = {key.value: node.value for key, node in stored.value if node.tag == _TEXT}
            if _expiry(latest.get("id-token", "")) > time.time():
                return str(latest["id-token"])  # Another process was quicker.
            tokens = _refresh(provider.config | latest, Path(provider.file).parent)
            draft = Path(drafts, "kubeconfig")
            draft.write_text(_with_tokens(file.read_bytes(), provider.user, tokens), "utf-8")
            shutil.copymode(file, draft)
            with suppress(PermissionError):  # Under sudo, the file stays its owner's.
                os.chown(draft, file.stat().st_uid, file.stat().st_gid)
            draft.replace(file)
    except OSError as error:
        raise ConfigError(f"cannot store a renewed token in {file}: {error.strerror}") from error
    return tokens.id_token


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS locks no folder.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _settings(kubeconfig: Any, user: str) -> yaml.Node:
    """The node of a user's `auth-provider.config`. Nodes keep every other value as it was typed."""

    def at(node: yaml.Node, key: str) -> Any:
        return next(value for name, value in node.value if name.value == key)

    try:
        entry = next(e for e in at(kubeconfig, "users").value if at(e, "name").value == user)
        found: yaml.Node = at(at(at(entry, "user"), "auth-provider"), "config")
    except (StopIteration, AttributeError):
        raise ConfigError(f"the kubeconfig has no auth-provider of {user!r} to renew") from None
    return found


def _with_tokens(text: bytes, user: str, tokens: _Tokens) -> str:
    kubeconfig: Any = yaml.compose(text)
    settings = _settings(kubeconfig, user)
    for key, token in (("id-token", tokens.id_token), ("refresh-token", tokens.refresh_token)):
        if token:
            others = [pair for pair in settings.value if pair[0].value != key]
            pair = tuple(yaml.ScalarNode(_TEXT, each, style='"') for each in (key, token))
            settings.value = [*others, pair]
    # With those quotes and no folding, a file that was JSON stays JSON.
    return str(yaml.serialize(kubeconfig, allow_unicode=True, width=sys.maxsize))


def _refresh(settings: dict[str, Any], folder: Path) -> _Tokens:
    issuer = str(settings.get("idp-issuer-url", "")).rstrip("/")
    if not issuer.startswith(("https://", "http://")):
        raise ConfigError("the token has expired, and the auth-provider has no idp-issuer-url")
    try:
        authority = base64.b64decode(settings.get("idp-certificate-authority-data", ""))
        if not authority and (path := settings.get("idp-certificate-authority")):
            authority = read_file(folder / path, "issuer's certificate authority")
        tls = tls_context(Cluster(certificate_authority_data=authority), None)

        def ask(request: Request) -> bytes:
            with urlopen(request, timeout=_REPLY_SECONDS, context=tls) as reply:
                return bytes(reply.read())

        described = ask(Request(f"{issuer}/.well-known/openid-configuration"))
        endpoint = msgspec.json.decode(described, type=_Issuer).token_endpoint
        in_header, in_form = _requests(endpoint, settings)
        try:
            answer = ask(in_header)
        except HTTPError:
            answer = ask(in_form)
        tokens = msgspec.json.decode(answer, type=_Tokens)
    except HTTPError as error:
        if error.code >= 500:
            raise Unreachable(f"{issuer} cannot renew the token: HTTP {error.code}") from error
        raise ConfigError(f"{issuer} refused to renew the token; log in again") from error
    except (OSError, HTTPException) as error:
        raise Unreachable(f"cannot reach {issuer} to renew the token: {error}") from error
    except ValueError as error:
        raise ConfigError(f"cannot renew the token at {issuer}: {error}") from error
    if not tokens.id_token:
        raise ConfigError(f"{issuer} gave no new ID token; log in again, with the scope openid")
    return tokens


def _requests(endpoint: str, settings: dict[str, Any]) -> tuple[Request, Request]:
    """The two ways to name the client. Issuers differ, and kubectl tries them in this order."""
    grant = {"grant_type": "refresh_token", "refresh_token": settings["refresh-token"]}
    client, secret = (str(settings.get(key, "")) for key in ("client-id", "client-secret"))
    pair = base64.b64encode(f"{quote_plus(client)}:{quote_plus(secret)}".encode()).decode()
    form = grant | {"client_id": client} | ({"client_secret": secret} if secret else {})
    in_header = Request(endpoint, urlencode(grant).encode())
    in_header.add_unredirected_header("Authorization", f"Basic {pair}")
    return in_header, Request(endpoint, urlencode(form).encode())
