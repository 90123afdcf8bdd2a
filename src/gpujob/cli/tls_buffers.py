"""Makes each TLS connection of this process cheap in memory."""

_READ_BYTES = 16 * 1024


def shrink() -> None:
    """Have asyncio read less at a time, and read no further while anything waits to be decrypted.

    By default an idle connection keeps 256 KiB, and a busy one over a megabyte. `logs -f` holds
    one for each rank, and the controller two for each job that restarts in place. asyncio has
    these settings only for a whole process, so the SDK leaves them alone.
    """
    from asyncio import constants, sslproto

    sslproto.SSLProtocol.max_size = _READ_BYTES
    constants.FLOW_CONTROL_HIGH_WATER_SSL_READ = 1  # type: ignore[misc]  # In KiB.
