"""A user at a terminal, who runs `gpujob` in one namespace of either kind of node."""

import fcntl
import os
import re
import select
import subprocess
import termios
from contextlib import suppress

from tests.support.commands import PATIENCE, environment


def gpujob_command(cluster, namespace, *args):
    """The words and the variables that run gpujob where it reaches the cluster."""
    words = ["gpujob", "-n", namespace, *args]
    words = cluster.inside(*words) if hasattr(cluster, "inside") else words
    return {"args": words, "env": environment(cluster.kubeconfig) | {"COLUMNS": "200"}}


def gpujob(cluster, namespace, *args, stdin=""):
    command = gpujob_command(cluster, namespace, *args)
    return subprocess.run(**command, input=stdin, capture_output=True, text=True, timeout=PATIENCE)


class Screen:
    """Any program on a terminal. It takes the options of `Popen`."""

    def __init__(self, **command):
        self._keys, theirs = os.openpty()
        self.resize(30, 90)
        self.process = subprocess.Popen(
            **command,
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)
        self.screen, self._seen = "", 0

    def resize(self, lines, columns):
        termios.tcsetwinsize(self._keys, (lines, columns))

    def type(self, keys):
        os.write(self._keys, keys.encode())

    def expect(self, pattern):
        """Read on to the next match."""
        while not (match := re.compile(pattern).search(self.screen, self._seen)):
            assert self._read(), f"it ended without {pattern!r}:\n{self.screen}"
        self._seen = match.end()
        return match

    def finish(self):
        while self._read():
            pass
        return self.process.wait(PATIENCE)

    def _read(self):
        assert select.select([self._keys], [], [], PATIENCE)[0], f"silent after:\n{self.screen}"
        with suppress(OSError):  # How a terminal ends.
            self.screen += (data := os.read(self._keys, 65536)).decode(errors="replace")
            return data
        return b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """As when the connection drops: the program says no goodbye."""
        self.process.kill()
        self.process.wait()
        os.close(self._keys)


class Terminal(Screen):
    def __init__(self, cluster, namespace, *args):
        super().__init__(**gpujob_command(cluster, namespace, *args))
