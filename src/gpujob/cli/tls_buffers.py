"""Makes each TLS connection of this process cheap in memory."""

import threading
from functools import cache
from typing import Any

_READ_BYTES = 16 * 1024


class _ReadBuffer(threading.local):
    def __init__(self) -> None:
        self.data = bytearray(_READ_BYTES)


@cache
def shrink() -> None:
    """Have asyncio read less at a time, and read no further while anything waits to be decrypted.

    By default an idle connection keeps 256 KiB, and a busy one over a megabyte. `logs -f` holds
    one for each rank, and the controller two for each job that restarts in place. asyncio has
    these settings only for a whole process, so the SDK leaves them alone.
    """
    from asyncio import constants, sslproto

    shared = _ReadBuffer()

    class Protocol(sslproto.SSLProtocol):
        max_size = _READ_BYTES

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            # Each read is copied out before the next begins, so a thread needs only one buffer.
            self._ssl_buffer, self._ssl_buffer_view = shared.data, memoryview(shared.data)

    sslproto.SSLProtocol = Protocol  # type: ignore[misc]
    constants.FLOW_CONTROL_HIGH_WATER_SSL_READ = 1  # type: ignore[misc]  # In KiB.
