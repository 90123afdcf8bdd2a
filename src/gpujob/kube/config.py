"""Which cluster to talk to and as whom: from a kubeconfig, or from inside a pod."""

import base64
import dataclasses
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import msgspec

from gpujob.kube.credentials import (
    ClientCertificate,
    Credentials,
    CredentialSource,
    bearer,
    from_token_file,
    read_file,
)
from gpujob.kube.errors import ConfigError
from gpujob.kube.exec_plugin import run_plugin
from gpujob.kube.kubeconfig import Cluster, User, contexts_in, select_context

__all__ = ["Config", "load_config"]

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True, slots=True)
class Config:
    cluster: Cluster  # Its certificate authority is always inline.
    namespace: str
    credentials: CredentialSource
    impersonation: tuple[tuple[str, str], ...] = ()  # Headers.
    in_cluster: bool = False
    # Where it was read from, for another process to read it again.
    files: tuple[Path, ...] = ()
    context: str = ""


def load_config(kubeconfig: str | Path | None, context: str | None) -> Config:
    """Look where kubectl looks: the given file, KUBECONFIG, ~/.kube/config, then the pod."""
    if kubeconfig:
        return _from_kubeconfig([_expanded(kubeconfig)], context)
    if found := _usual_files():
        return _from_kubeconfig(found, context)
    if not context and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return _in_cluster()
    raise ConfigError(f"no cluster is configured: there is no kubeconfig at {_listed()}")


def context_names(kubeconfig: str | Path | None) -> list[str]:
    return contexts_in([_expanded(kubeconfig)] if kubeconfig else _usual_files())


def _listed() -> str:
    return os.environ.get("KUBECONFIG") or "~/.kube/config"


def _usual_files() -> list[Path]:
    paths = [_expanded(path) for path in _listed().split(os.pathsep) if path]
    # Unlike Path.exists, this does not raise for a home folder that cannot be entered.
    return [path for path in paths if os.access(path, os.F_OK)]


def _expanded(path: str | Path) -> Path:
    # Path.expanduser raises for a user with no home, as a container's user often is.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _in_cluster() -> Config:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    authority = read_file(SERVICE_ACCOUNT / "ca.crt", "service account's certificate authority")
    namespace = read_file(SERVICE_ACCOUNT / "namespace", "service account's namespace")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"

    async def credentials() -> Credentials:
        return from_token_file(SERVICE_ACCOUNT / "token")

    cluster = Cluster(server, certificate_authority_data=authority)
    return Config(cluster, namespace.decode().strip(), credentials, in_cluster=True)


def _from_kubeconfig(paths: Sequence[Path], context: str | None) -> Config:
    chosen = select_context(paths, context)
    server = chosen.cluster.server
    if not server:
        raise ConfigError(f"the cluster of the context {chosen.context!r} names no server")
    cluster = msgspec.structs.replace(
        chosen.cluster,
        server=(server if "://" in server else f"https://{server}").rstrip("/"),
        certificate_authority="",
        certificate_authority_data=_inline_or_file(
            chosen.cluster.certificate_authority_data,
            chosen.cluster.certificate_authority,
            "certificate authority",
        ),
    )
    loads = itertools.count()

    async def credentials() -> Credentials:
        if not cluster.server.startswith("https://"):
            return Credentials()  # As in kubectl, no secret travels in the clear.
        latest = _reread_user(paths, chosen.context, server) if next(loads) else None
        return await _credentials_of(latest or chosen.user, cluster)

    headers, files = tuple(_impersonation(chosen.user)), tuple(path.absolute() for path in paths)
    return Config(
        cluster, chosen.namespace, credentials, headers, files=files, context=chosen.context
    )


def _reread_user(paths: Sequence[Path], context: str, server: str) -> User | None:
    """Pick up a login made since we started, unless the context now means another server."""
    try:
        latest = select_context(paths, context)
    except ConfigError:
        return None
    return latest.user if latest.cluster.server == server else None


async def _credentials_of(user: User, cluster: Cluster) -> Credentials:
    certificate = _certificate(user)
    if user.token_file:
        return dataclasses.replace(from_token_file(Path(user.token_file)), certificate=certificate)
    if user.token:
        return Credentials(bearer(user.token), certificate)
    if user.username:
        pair = base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
        return Credentials(f"Basic {pair}", certificate)
    if provider := user.auth_provider:
        if provider.name != "oidc":  # kubectl has dropped the others too.
            raise ConfigError(f"the auth-provider {provider.name!r} is gone; use an exec plugin")
        from gpujob.kube.oidc import oidc_credentials  # Few need it, and all would wait for it.

        return dataclasses.replace(await oidc_credentials(provider), certificate=certificate)
    if user.exec and not certificate:
        return await run_plugin(user.exec, cluster)
    return Credentials(certificate=certificate)


def _certificate(user: User) -> ClientCertificate | None:
    pem = _inline_or_file(user.client_certificate_data, user.client_certificate, "certificate")
    key = _inline_or_file(user.client_key_data, user.client_key, "key")
    return ClientCertificate(pem, key) if pem else None


def _inline_or_file(data: bytes, path: str, what: str) -> bytes:
    return data or (read_file(Path(path), what) if path else b"")


def _impersonation(user: User) -> Iterator[tuple[str, str]]:
    if user.as_user:
        yield "Impersonate-User", user.as_user
    if user.as_uid:
        yield "Impersonate-Uid", user.as_uid
    for group in user.as_groups:
        yield "Impersonate-Group", group
    for key, values in user.as_user_extra.items():
        for value in values:
            yield f"Impersonate-Extra-{quote(key, safe='')}", value
