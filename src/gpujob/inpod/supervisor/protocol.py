"""What the controller and the supervisors say to each other. Both sides import this.

The controller gives *orders*, in an annotation that the pod reads as a file. A supervisor holds no
credentials. It writes *marks* into its log, before and after each attempt's command, and into its
termination message.

Everything else is a line of JSON on a connection to the *hub*, which is the first pod's supervisor,
signed with the job's key. Every message has an `attempt`.

- A supervisor sends its *state*: the attempt that it is ready for or runs, its `task` and `index`,
  and any `failure` of its command or `survivor` of SIGKILL.
- The hub sends it the latest attempt that may begin, and whether failures go `unheard`.
- The controller sends a numbered `question`, to catch up and to show that it is there.
- The hub sends it *reports*, when asked and when it has news: that same attempt, how many pods have
  `joined`, the `failures` and `survivors` not yet sent, and the question that they `answer`.
"""

from __future__ import annotations

import hmac
import json
import re
from typing import Any

Message = dict[str, Any]

VERSION = 2
"""Raise it when a running supervisor could not follow a new controller's orders, or work with a
new pod's supervisor. The next restart of each job then replaces its pods."""
KEY_FILE = "key"
HUB_PORT = 23455
MEMBER_PORT = 23454  # Another, so that no pod on the host's network takes the hub's.
LONGEST_LINE = 16 * 1024

PYTHON = re.compile(r"python[\d.]*")

# An order's `step`.
RUN = "Run"
HOLD = "Hold"  # End the earlier attempt, and wait.
SPARE = "Spare"  # Hold no rank, warm the standby, and wait.
EXIT = "Exit"  # End the container, with the command's exit code.

PREFIX = "[gpujob] "
_OPENING = PREFIX + '{"attempt":'
_STACKS_OPENING = PREFIX + '{"stacks":'


def encode(message: Message) -> str:
    return json.dumps({"attempt": message["attempt"], **message}, separators=(",", ":"))


def mark(message: Message) -> str:
    return PREFIX + encode(message)


def signed(message: Message, key: bytes) -> str:
    """The message with its signature. Anyone may reach a port, but only the job has its key."""
    text = mark(message)
    return f"{text} {_signature(text, key)}"


def verified(line: str, key: bytes) -> Message | None:
    """The message that ends a line, if this key has signed it."""
    text, _, signature = line[max(0, line.rfind(_OPENING)) :].rstrip().rpartition(" ")
    is_genuine = signature.isascii() and hmac.compare_digest(signature, _signature(text, key))
    return split(text)[1] if is_genuine else None


def split(line: str) -> tuple[str, Message | None]:
    """Divide a line into the command's part, such as an unfinished progress bar, and a mark."""
    start = line.rfind(_OPENING)
    if start < 0:
        return line, None
    try:
        message, _ = json.JSONDecoder().raw_decode(line, start + len(PREFIX))
    except (ValueError, RecursionError):
        return line, None
    return (line[:start], message) if type(message["attempt"]) is int else (line, None)


def stacks_line(request: object, ranks: list[Message], idle: float = 0) -> str:
    """A silent pod's answer: where its ranks are, and how many seconds ago they last advanced."""
    answer = {"stacks": request, "idle": idle, "ranks": ranks}
    return PREFIX + json.dumps(answer, separators=(",", ":"))


def stacks_in(line: str) -> str:
    """The JSON of such an answer, or nothing. It may follow the command's unfinished line."""
    start = line.rfind(_STACKS_OPENING)
    return "" if start < 0 else line[start + len(PREFIX) :]


def _signature(text: str, key: bytes) -> str:
    return hmac.new(key, text.encode(errors="replace"), "sha256").hexdigest()[:32]
