"""Proof of who we are, and its renewal."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from gpujob.kube.errors import ConfigError

# How often a token's file is read again. The kubelet replaces a token at 80% of its life, which is
# at least ten minutes.
_REREAD_SECONDS = 60


@dataclass(frozen=True, slots=True)
class ClientCertificate:
    """A certificate and its key, in PEM."""

    certificate: bytes
    key: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class Credentials:
    authorization: str | None = field(default=None, repr=False)
    certificate: ClientCertificate | None = None
    expires: float = math.inf  # Wall-clock time, which goes on while a laptop sleeps.


CredentialSource = Callable[[], Awaitable[Credentials]]


class CredentialCache:
    """Loads credentials when they are first needed, expired or rejected, once for all callers."""

    def __init__(self, source: CredentialSource) -> None:
        self._source = source
        self._current: Credentials | None = None
        self._loading = asyncio.Lock()

    async def get(self) -> Credentials:
        async with self._loading:
            if self._current is None or self._current.expires <= time.time():
                self._current = await self._source()
            return self._current

    def reject(self, credentials: Credentials) -> None:
        # Many requests in flight share one 401; the late ones must not discard the replacement.
        if self._current is credentials:
            self._current = None


def bearer(token: str) -> str:
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise ConfigError("the bearer token holds characters that cannot be sent in a header")
    return f"Bearer {token}"


def from_token_file(path: Path) -> Credentials:
    """The token that is in the file now, trusted only briefly because such files rotate."""
    token = read_file(path, "token file").decode(errors="replace")
    return Credentials(bearer(token), expires=time.time() + _REREAD_SECONDS)


def read_file(path: Path, what: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read the {what} {path}: {error.strerror}") from error
