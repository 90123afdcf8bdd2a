"""Runs one command as a user would, and prints what that cost as JSON.

It is a small process of its own, because a child's peak memory starts at that of its parent.
"""

import argparse
import json
import os
import pty
import re
import subprocess
import sys
import termios
import time

_WINDOW = (50, 160)
_REMEMBERED = 1 << 16


def watch(output, process, options, start):
    """Read to the end. Returns when something useful came, how much came, and the last of it."""
    first, size, lines, recent, stopped = None, 0, 0, b"", None
    while chunk := read(output):
        size, lines = size + len(chunk), lines + chunk.count(b"\n")
        recent = recent[-_REMEMBERED:] + chunk if first is None or options.until else chunk
        if first is None and re.search(options.useful.encode(), recent):
            first = time.perf_counter() - start
        has_all = lines >= options.lines if options.lines else False
        if not stopped and (has_all or (options.until and options.until.encode() in recent)):
            stopped = time.perf_counter() - start
            process.terminate()
    return first, stopped, size, recent


def read(output):
    try:
        return os.read(output, 1 << 20)
    except OSError:  # A terminal's way to end.
        return b""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--terminal", action="store_true")
    parser.add_argument("--useful", required=True, help="a pattern that no heading or spinner has")
    parser.add_argument("--until", help="stop it when it has printed this")
    parser.add_argument("--lines", type=int, help="stop it after so many")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    ours, theirs = pty.openpty() if options.terminal else os.pipe()
    if options.terminal:
        termios.tcsetwinsize(theirs, _WINDOW)
    env = os.environ | {"TERM": "xterm-256color", "LINES": "", "COLUMNS": ""}
    env.pop("PYTHONUNBUFFERED", None)  # A user has none.
    start = time.perf_counter()
    process = subprocess.Popen(
        options.command, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs, env=env
    )
    os.close(theirs)
    first, stopped, size, recent = watch(ours, process, options, start)
    _, status, usage = os.wait4(process.pid, 0)
    if first is None or (status and not stopped):
        sys.exit(
            f"{' '.join(options.command)} ended with:\n{recent[-2000:].decode(errors='replace')}"
        )
    cost = {
        "first": first,
        "seconds": stopped or time.perf_counter() - start,
        "cpu": usage.ru_utime + usage.ru_stime,
        "memory": usage.ru_maxrss * 1024,
        "output": size,
    }
    print(json.dumps(cost))


if __name__ == "__main__":
    main()
