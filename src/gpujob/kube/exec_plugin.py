"""Credentials from a program, such as `aws eks get-token` or `gke-gcloud-auth-plugin`.

https://kubernetes.io/docs/reference/access-authn-authz/authentication/#client-go-credential-plugins
"""

import asyncio
import math
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE
from datetime import datetime
from typing import Any

import msgspec

from gpujob.kube.credentials import ClientCertificate, Credentials, bearer
from gpujob.kube.errors import ConfigError
from gpujob.kube.kubeconfig import Cluster, ExecPlugin

_UNATTENDED_SECONDS = 120  # Every request waits for the plugin, so it must not hang for ever.
_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"


class _Status(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct):
    status: _Status


async def run_plugin(plugin: ExecPlugin, cluster: Cluster) -> Credentials:
    output = await _run(plugin, cluster)
    try:
        status = msgspec.json.decode(output, type=_ExecCredential).status
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise _failure(plugin, f"did not print an ExecCredential: {error}") from error

    certificate = None
    if status.client_certificate_data and status.client_key_data:
        certificate = ClientCertificate(
            status.client_certificate_data.encode(), status.client_key_data.encode()
        )
    elif not status.token:
        raise _failure(plugin, "printed neither a token nor a certificate and key")
    return Credentials(
        bearer(status.token) if status.token else None,
        certificate,
        status.expiration_timestamp.timestamp() if status.expiration_timestamp else math.inf,
    )


async def _run(plugin: ExecPlugin, cluster: Cluster) -> bytes:
    interactive = plugin.interactive_mode != "Never" and bool(sys.stdin and sys.stdin.isatty())
    if plugin.interactive_mode == "Always" and not interactive:
        raise _failure(plugin, "needs a terminal")
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=_environment(plugin, cluster, interactive),
            stdin=None if interactive else DEVNULL,
            stdout=PIPE,
            stderr=None if interactive else PIPE,  # Its prompts must reach the user.
        )
    except OSError as error:
        raise _failure(plugin, f"cannot be run: {error.strerror}. {plugin.install_hint}") from error

    try:
        async with asyncio.timeout(None if interactive else _UNATTENDED_SECONDS):
            output, stderr = await process.communicate()
    except TimeoutError:
        raise _failure(plugin, f"did not finish in {_UNATTENDED_SECONDS} s") from None
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        stderr_tail = (stderr or b"")[-500:].decode(errors="replace")
        raise _failure(plugin, f"exited with code {process.returncode}: {stderr_tail}")
    return output


def _environment(plugin: ExecPlugin, cluster: Cluster, interactive: bool) -> dict[str, str]:
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = msgspec.to_builtins(msgspec.structs.replace(cluster, extensions=()))
        for extension in cluster.extensions:
            if extension.name == _CLUSTER_EXTENSION:
                spec["cluster"]["config"] = extension.extension
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    return {
        **os.environ,
        **{variable.name: variable.value for variable in plugin.env},
        "KUBERNETES_EXEC_INFO": msgspec.json.encode(request).decode(),
    }


def _failure(plugin: ExecPlugin, what: str) -> ConfigError:
    sentence = " ".join(what.split()).rstrip(":.")
    return ConfigError(f"the credential plugin {plugin.command} {sentence}")
