"""Log lines, as text or as JSON.

Nothing logs a request, a reply or a credential. But an error can quote what it was given, such as
a webhook's refusal or a server's address, so whatever looks like a credential is masked too.
"""

import json
import logging
import re
from datetime import UTC, datetime

_CREDENTIAL = re.compile(
    r"""
      -----BEGIN[A-Z ]*PRIVATE[ ]KEY-----.*?(?:-----END[A-Z ]*-----|\Z)
    | \beyJ[\w-]+\.[\w-]+\.[\w-]*    # A JSON web token.
    | (?<=\bBearer[ ])[\w.~+/=-]+
    | (?<=://)[^/\s@]+(?=@)          # The user and password in a URL.
    """,
    re.VERBOSE | re.DOTALL,
)


def configure_logging(style: str, level: str) -> None:
    """Send every log record and warning to standard error. `style` is "text" or "json"."""
    handler = logging.StreamHandler()
    text = _TextFormatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(_JsonFormatter() if style == "json" else text)
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("gpujob").setLevel(
        level.upper()
    )  # A library's debug lines may hold anything.


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _masked(super().format(record))


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _masked(record.getMessage()),
        }
        if key := getattr(record, "key", None):
            line["job"] = str(key)
        if record.exc_info:
            line["traceback"] = _masked(self.formatException(record.exc_info))
        return json.dumps(line)


def _masked(text: str) -> str:
    return _CREDENTIAL.sub("[masked]", text)
