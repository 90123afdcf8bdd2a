"""Reads `since`, which is a time or a duration."""

from datetime import UTC, datetime, timedelta

from gpujob.api.units import parse_length
from gpujob.sdk.errors import JobError

_EARLIEST = datetime.fromtimestamp(0, UTC)


def moment(since: str | timedelta | datetime) -> datetime:
    """A time, or so long ago. A time with no zone is this machine's."""
    now = datetime.now(UTC)
    try:
        if isinstance(since, str):
            is_length = since == "0" or since.endswith(("s", "m", "h", "d"))
            since = parse_length(since) if is_length else datetime.fromisoformat(since)
        if isinstance(since, timedelta):
            return now - min(since, now - _EARLIEST)
        return since.astimezone(UTC)
    except (ValueError, OverflowError, AttributeError):
        forms = "a duration such as 10m, or a time such as 2030-01-31T08:00"
        raise JobError(f"since must be {forms}, not {since!r}") from None
