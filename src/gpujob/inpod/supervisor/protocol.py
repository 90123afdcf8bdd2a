"""What the controller and the supervisors say to each other. Both sides import this.

The controller gives *orders*, in an annotation that the pod reads as a file. A supervisor holds no
credentials. It writes *marks* into its log, before and after each attempt's command, and into its
termination message.

Everything else is a line of JSON, signed with the job's key. Every message has an `attempt`. The
supervisors connect to the *hub*, which is the first pod's supervisor unless an order names another.

- A supervisor sends its *state*: its `uid`, the attempt that it is ready for or runs, its `task`
  and `index` or that it is a `spare` and `warm`, and any `failure` of its command or `survivor` of
  SIGKILL.
- The `hub` sends it the latest attempt that may begin, and whether failures go `unheard`.
- A *heartbeat* adds the hub's time as `beat`, when the pod's lease runs `until` by its own clock,
  that one comes `every` so many seconds, and whether its answers are `needed` for the hub's lease.
  The answer has that time as `echo`, and the pod's own as `beat`.
- Either side says how it has `left`, as its last word.

The controller connects to the hub, and to one other supervisor that can tell of the hub's loss.

- It sends a numbered `question`, to catch up and to show that it is there. That may name the hub
  under `fence`, to have the silent pods given up for good. For the hub, it may list pods to
  `expect`, which have a supervisor already, and to `forget`, which have ended or gone.
- It gets *reports*, when it asks and when there is news: the latest attempt that may begin, how
  many pods have `joined` and how many are `silent`, and the question that they `answer`. They list
  what has not been sent yet of the `failures`, the `survivors`, the `warm` spares, the pods that
  are `fenced`, and those that said goodbye when they were `stopped`. The hub's also name the
  snapshot that it is `lacking`.

A snapshot takes a connection of its own to the hub. A line with its digest as `snapshot` asks for
it, and one that also has its `size` is followed by the archive.
"""

from __future__ import annotations

import hashlib
import hmac
import json
import re
from typing import Any

Message = dict[str, Any]

VERSION = 4
"""Raise it when a running supervisor could not follow a new controller's orders, or work with a
new pod's supervisor. The next restart of each job then replaces its pods."""
KEY_FILE = "key"
HUB_PORT = 23455
MEMBER_PORT = 23454  # Another, so that no pod on the host's network takes the hub's.
LONGEST_LINE = 16 * 1024
PART_BYTES = 700 << 10
"""Of each Secret of a snapshot. As base64 it passes a proxy that allows 1 MiB, as nginx does."""

PYTHON = re.compile(r"python[\d.]*")

# An order's `step`.
RUN = "Run"
HOLD = "Hold"  # End the earlier attempt, and wait.
KEEP = "Keep"  # The same, but leave its files for the user to look at, while the job is held.
SPARE = "Spare"  # Hold no rank, warm the standby, and wait.
EXIT = "Exit"  # End the container, with the command's exit code.

# How a supervisor has left.
SUCCEEDED = "Succeeded"
STOPPED = "Stopped"  # Its pod was told to stop, and the command's processes have all gone.
OTHERWISE = "Otherwise"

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


def snapshot_line(digest: str, key: bytes, **size: int) -> bytes:
    return f"{signed({'attempt': -1, 'snapshot': digest, **size}, key)}\n".encode()


def digest_of(archive: bytes) -> str:
    # The parts' size is hashed too. An earlier release cut the same archive elsewhere, and its
    # Secrets must not be taken for these.
    return hashlib.sha256(b"%d %b" % (PART_BYTES, archive)).hexdigest()[:32]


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
    return hmac.digest(key, text.encode(errors="replace"), "sha256").hex()[:32]
