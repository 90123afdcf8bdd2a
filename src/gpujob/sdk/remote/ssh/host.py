"""What the user's own ssh needs to know of a rank: as a block of its config, or as flags."""

import asyncio
import codecs
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpujob.api.types.resource import GpuJob
from gpujob.kube.config import Config
from gpujob.sdk.errors import JobError
from gpujob.sdk.remote.user_shell import as_text

_FOLDER = "gpujob"
_INCLUDE = f"Include ~/.ssh/{_FOLDER}/*.conf"
_SECTION = re.compile(rb"^[ \t]*(host|match)[ \t=]+([^#\r\n]*)", re.IGNORECASE | re.MULTILINE)

_SETTINGS = {
    # The server is a child of ssh, with a new key each time, so there is no one to mistake it for.
    "StrictHostKeyChecking": "no",
    "UserKnownHostsFile": os.devnull,
    "GlobalKnownHostsFile": os.devnull,
    "LogLevel": "ERROR",
    # A shared connection could be that to a job of the same name elsewhere.
    "ControlPath": "none",
}


@dataclass(frozen=True)
class SshHost:
    config: Config
    job: GpuJob
    rank: int | None
    task: str | None

    def block(self) -> str:
        lines = (f"    {name} {value}\n" for name, value in self._settings().items())
        return f"Host {self.job.name}\n{''.join(lines)}"

    async def run(self, command: str | Sequence[str], *, tty: bool) -> int:
        """Run ssh without the user's config, whose rules for other hosts could get in the way."""
        flags = [f"-o{name}={value}" for name, value in self._settings().items()]
        words = ["ssh", "-F", os.devnull, *flags, *["-tt"] * tty, "--", self.job.name]
        try:
            ssh = await asyncio.create_subprocess_exec(*words, *filter(None, [as_text(command)]))
        except FileNotFoundError:
            raise JobError(
                "ssh is not installed here; `gpujob exec -it JOB -- sh` needs none"
            ) from None
        try:
            code = await ssh.wait()
        finally:
            with suppress(ProcessLookupError):
                ssh.terminate()
            await ssh.wait()
        return code if code >= 0 else 128 - code

    def save(self) -> None:
        """Write the block to a file of its own, which the user's config includes."""
        folder, block = Path.home() / ".ssh", os.fsencode(self.block())
        config = folder / "config"
        try:
            old = config.read_bytes() if config.exists() else b""
            new = with_include(old, self.job.name)
            saved = folder / _FOLDER / f"{self.job.name}.conf"
            if old and not saved.exists() and _has_own_settings(config, self.job.name):
                raise _clash(self.job.name)
            for each in folder, folder / _FOLDER:
                each.mkdir(0o700, exist_ok=True)
            _replace(saved, block)
            if new != old:
                _replace(config.resolve(), new)  # It may be a link into a repository of dotfiles.
        except OSError as error:
            raise JobError(
                f"cannot save to {error.filename or folder}: {error.strerror}; "
                "add the block to your ssh config yourself"
            ) from None

    def _settings(self) -> dict[str, str]:
        # ssh replaces tokens such as %h, and then gives the text to a shell.
        proxy = shlex.join(self._proxy_command()).replace("%", "%%")
        if re.search(r"[\0-\x1f\x7f]", proxy):
            raise JobError(f"an ssh config cannot hold the control character in {proxy!r}")
        return {"ProxyCommand": proxy, **_SETTINGS}

    def _proxy_command(self) -> list[str]:
        """The words that reach this rank whatever the folder, PATH and current context are."""
        files = self.config.files
        flags = {
            "rank": self.rank,
            "task": self.task,
            "namespace": self.job.namespace,
            "context": self.config.context or None,
            "kubeconfig": files[0] if len(files) == 1 else None,
        }
        return [
            *(["env", f"KUBECONFIG={os.pathsep.join(map(str, files))}"] if files[1:] else []),
            *(sys.executable, "-P", "-m", "gpujob", "ssh", self.job.name, "--stdio"),
            *(f"--{name}={value}" for name, value in flags.items() if value is not None),
        ]


def with_include(config: bytes, name: str) -> bytes:
    """The user's config with one more line, if it lacks that. Every other byte stays.

    The line goes first, since ssh takes the first value that it finds for each setting.
    """
    if b"\0" in config:
        raise JobError("~/.ssh/config is not plain text, perhaps UTF-16; save it as UTF-8")
    text = config.removeprefix(codecs.BOM_UTF8)
    sections = [*_SECTION.finditer(text)]
    for section in sections:
        if section[1].lower() == b"host" and name.encode() in section[2].replace(b'"', b"").split():
            raise _clash(name)
    top = text[: sections[0].start()] if sections else text
    if _INCLUDE.encode() in map(bytes.strip, top.splitlines()):
        return config
    end = b"\r\n" if b"\r\n" in text else b"\n"
    return config.removesuffix(text) + _INCLUDE.encode() + end + text


def _has_own_settings(config: Path, name: str) -> bool:
    """Whether ssh treats the name unlike any other, as by a pattern or in an included file."""

    def settings(host: str) -> bytes:
        command = ["ssh", "-G", "-F", str(config), host]
        shown = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout
        # Leave ControlPath out, since it can hold a hash of the name.
        lines = (line for line in shown.splitlines() if not line.startswith(b"controlpath "))
        return b"\n".join(lines).replace(host.encode(), name.encode())

    return bool(shutil.which("ssh")) and settings(name) != settings(os.urandom(8).hex() + "x")


def _clash(name: str) -> JobError:
    return JobError(
        f"~/.ssh/config has a Host {name} already, which the job would hide; "
        "remove that, or add the block yourself under another name"
    )


def _replace(path: Path, content: bytes) -> None:
    """Replace a file in one step, so that a full disk or a crash leaves the old one whole."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        new = Path(folder, "new")
        new.touch(0o600)
        new.write_bytes(content)
        if path.exists():
            shutil.copymode(path, new)
        new.replace(path)
