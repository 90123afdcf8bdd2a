"""Credentials from a program, such as `aws eks get-token` or `gke-gcloud-auth-plugin`.

https://kubernetes.io/docs/reference/access-authn-authz/authentication/#client-go-credential-plugins
"""

import asyncio
import math
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import closing, nullcontext, suppress
from datetime import datetime
from typing import Any

import msgspec

from gpujob.kube.credentials import ClientCertificate, Credentials, bearer
from gpujob.kube.errors import ConfigError
from gpujob.kube.kubeconfig import Cluster, ExecPlugin

# Every request waits for the plugin, so without a terminal it must not hang for ever.
_SILENT_SECONDS = 120
_LOGIN_SECONDS = 900  # Once it has printed something, a person may be logging in.
_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"


class _Status(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct):
    status: _Status


class _Relay:
    """Passes a plugin's standard error on as it comes, and keeps the end for an error message.

    It does not wait for the pipe to close, since a browser that the plugin opened may hold it.
    """

    def __init__(self, patience: asyncio.Timeout) -> None:
        self.tail = ""
        self._outlet, self.inlet = os.pipe()
        self._patience = patience
        self._loop = asyncio.get_running_loop()
        os.set_blocking(self._outlet, False)
        self._loop.add_reader(self._outlet, self._pass_on)

    def close(self) -> None:
        self._pass_on()
        self._loop.remove_reader(self._outlet)
        os.close(self._outlet)
        os.close(self.inlet)

    def _pass_on(self) -> None:
        with suppress(OSError):
            text = os.read(self._outlet, 1 << 16).decode(errors="replace")
            if not (self.tail or self._patience.expired()):
                self._patience.reschedule(self._loop.time() + _LOGIN_SECONDS)
            self.tail = (self.tail + text)[-500:]
            print(text, end="", file=sys.stderr, flush=True)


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
    # What the plugin prints, such as a URL to log in at, must reach the user. It is relayed, unless
    # the plugin has the terminal itself.
    try:
        async with asyncio.timeout(None if interactive else _SILENT_SECONDS) as patience:
            with nullcontext() if interactive else closing(_Relay(patience)) as relay:
                code, output = await _communicate(plugin, cluster, relay)
    except TimeoutError:
        raise _failure(plugin, f"did not finish in time: {relay.tail if relay else ''}") from None
    if code:
        raise _failure(plugin, f"exited with code {code}: {relay.tail if relay else ''}")
    return output


async def _communicate(
    plugin: ExecPlugin, cluster: Cluster, relay: _Relay | None
) -> tuple[int | None, bytes]:
    """The plugin's exit code and output. With no relay, it runs interactively."""
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=_environment(plugin, cluster, interactive=not relay),
            stdin=DEVNULL if relay else None,
            stdout=PIPE,
            stderr=relay.inlet if relay else None,
        )
    except OSError as error:
        raise _failure(plugin, f"cannot be run: {error.strerror}. {plugin.install_hint}") from error
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    return process.returncode, output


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
