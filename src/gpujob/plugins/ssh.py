"""Lets a job's pods log in to each other, with a key that only their Secret holds."""

from base64 import b64encode
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated

from msgspec import Meta

from gpujob.api.draft import PodDraft, SideObject
from gpujob.api.model import DNS_SUBDOMAIN, Object
from gpujob.plugins.built_in import BuiltIn
from gpujob.plugins.edits import volume_name
from gpujob.plugins.hosts import fixed_hostname, malformed_names, subdomain, template_spec
from gpujob.plugins.options import Options
from gpujob.plugins.ssh_files import ROOTS_FOLDER, copy_files, is_not_root, waiting_config

WAIT_FOR_WORKERS = "--ssh-wait=900"
"""How long an MPI launcher waits for ssh: enough for another node to pull a large image."""


class SshOptions(Options, frozen=True):
    ssh_key_file_path: str = ROOTS_FOLDER
    ssh_port: Annotated[int, Meta(ge=0, le=65535)] = 22
    """The port that ssh connects to. Zero leaves it to the image's own ssh_config."""
    ssh_wait: Annotated[int, Meta(ge=0, le=2**31 - 1)] = 0
    """Seconds for which ssh waits until a pod of the job answers."""
    ssh_secret: Annotated[str, Meta(pattern=DNS_SUBDOMAIN, max_length=253)] = ""
    # Known only so that they can be refused with the way out.
    ssh_private_key: str = ""
    ssh_public_key: str = ""


class Ssh(BuiltIn):
    options: SshOptions
    stage = -1

    def problems(self) -> Iterator[str]:
        options = self.options
        if options.ssh_private_key or options.ssh_public_key:
            yield (
                "keys may not be arguments, which anyone who can read the job can read; leave them "
                "out to have a pair generated, or put id_rsa and id_rsa.pub in a Secret and name "
                "it with --ssh-secret"
            )
        if options.ssh_secret == self._secret:
            yield f"--ssh-secret: {self._secret} is the job's own Secret; give yours another name"
        if not options.ssh_key_file_path.startswith("/") or ":" in options.ssh_key_file_path:
            yield "--ssh-key-file-path: must be an absolute path with no colon"
        yield from malformed_names(self.job)

    def warnings(self) -> Iterator[str]:
        for task in self.job.tasks if self.options.ssh_key_file_path == ROOTS_FOLDER else ():
            spec = template_spec(self.job, task)
            main = self.job.main_container(task)
            if is_not_root(spec, main) and not main.get("command"):
                yield (
                    f"task {task} does not run as root and has no command, so its keys cannot be "
                    "linked into its user's home; name that .ssh folder with --ssh-key-file-path"
                )

    def edit(self, pod: PodDraft) -> None:
        path = self.options.ssh_key_file_path
        others = pod.all_containers
        copy_files(pod, self._source(0o444), path, self._waiting)
        # Containers of another user get the Secret itself. sshd distrusts its own folder, which
        # all may write to, but not one inside it.
        volume = {"name": volume_name(self.job, "ssh"), **self._source(0o600)}
        pod.add_volume(volume, {"mountPath": path, "subPath": ".ssh"}, others)

    def objects(self) -> Iterator[SideObject]:
        manifest = {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": self._secret},
            "data": {"config": _encode("\n".join([*self._config(), ""]).encode())},
        }
        yield SideObject(manifest, generate=None if self.options.ssh_secret else _new_keys)

    @property
    def _secret(self) -> str:
        return f"{self.job.name}-ssh"

    def _source(self, mode: int) -> Object:
        config, pair = [_item("config")], [_item("id_rsa"), _item("id_rsa.pub")]
        if not self.options.ssh_secret:
            items = [*pair, _item("authorized_keys"), *config]
            secret = {"secretName": self._secret, "items": items, "defaultMode": mode}
            return {"secret": secret}
        keys = [*pair, _item("authorized_keys") | {"key": "id_rsa.pub"}]
        sources = [
            {"secret": {"name": self.options.ssh_secret, "items": keys}},
            {"secret": {"name": self._secret, "items": config}},
        ]
        return {"projected": {"sources": sources, "defaultMode": mode}}

    def _config(self) -> Iterator[str]:
        """An ssh config for the job's pods, as patterns that also fit pods added later."""
        yield "StrictHostKeyChecking no"
        yield "UserKnownHostsFile /dev/null"
        port = [f"  Port {self.options.ssh_port}"] if self.options.ssh_port else []
        # The first match wins, and the pattern of a task `a` also fits the pods of a task `a-b`.
        for task in sorted(self.job.tasks, key=len, reverse=True):
            hosts, domain = self._host_pattern(task), subdomain(self.job, task)
            yield f"Host {hosts} !*.*"
            yield f"  HostName %h.{domain}"
            yield from port
            yield f"Host {hosts}.{domain} {hosts}.{domain}.*"
            yield from port

    @cached_property
    def _waiting(self) -> str:
        """Config that makes ssh wait. Not in the Secret: some containers lack the script."""
        if not self.options.ssh_wait:
            return ""
        names = [f"{self._host_pattern(t)}.{subdomain(self.job, t)}" for t in self.job.tasks]
        return waiting_config([*names, *(f"{name}.*" for name in names)], self.options.ssh_wait)

    def _host_pattern(self, task: str) -> str:
        first = self.job.pod_name(task, 0)
        is_numbered = first != self.job.name
        return fixed_hostname(self.job, task) or (f"{first[:-1]}*" if is_numbered else first)


def _item(name: str) -> dict[str, str]:
    return {"key": name, "path": f".ssh/{name}"}


def _new_keys() -> Object:
    # Imported here because checking and rendering a job make no keys.
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    private = key.private_bytes(
        forms.Encoding.PEM, forms.PrivateFormat.TraditionalOpenSSL, forms.NoEncryption()
    )
    line = key.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
    public = _encode(line + b"\n")
    return {"id_rsa": _encode(private), "id_rsa.pub": public, "authorized_keys": public}


def _encode(data: bytes) -> str:
    return b64encode(data).decode()
