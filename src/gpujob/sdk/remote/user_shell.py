"""The shell that a person gets in a pod."""

import os
import shlex
from collections.abc import Sequence

# It is no login shell, since /etc/profile would replace the PATH that the image or `setup` made.
_START = 'export SHELL="$(command -v "${SHELL:-bash}" || command -v sh)"; exec "$SHELL" "$@"'


def as_text(command: str | Sequence[str]) -> str:
    """A command as shell text. One word is such text already, and several arrive as they are."""
    words = [command] if isinstance(command, str) else command
    return words[0] if len(words) == 1 else shlex.join(words)


def shell_command(
    command: str | Sequence[str] = (), *, term: str = "", size: os.terminal_size | None = None
) -> list[str]:
    """The words for `exec` that start a shell, or run a command in one.

    For a terminal, give its type and size. Kubernetes passes no type, and the size only once the
    command has begun.
    """
    before = f"export TERM={shlex.quote(term)}; " if term else ""
    if size and all(size):
        before += f"stty cols {size.columns} rows {size.lines} 2>/dev/null; "
    text = as_text(command)
    return ["sh", "-c", before + _START, "sh", *(("-c", text) if text else ())]
