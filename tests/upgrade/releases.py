"""The released versions of gpujob, taken from this repository's history."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.commands import REPOSITORY

FIRST, SECOND = RELEASES = "57297d4", "92ab4d1"


def unpack(commit, folder):
    """The variables with which Python imports that release of gpujob."""
    git = ["git", "-C", REPOSITORY]
    if subprocess.run([*git, "cat-file", "-e", commit], capture_output=True).returncode:
        pytest.skip(f"commit {commit} is absent, as in a shallow clone")
    archive = subprocess.check_output([*git, "archive", commit, "src"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    env = {"PYTHONPATH": str(folder / "src")}
    assert python(env, "import gpujob; print(gpujob.__file__)").startswith(str(folder))
    return env


def python(env, code):
    return subprocess.check_output([sys.executable, "-c", code], env=env, text=True)


def crd_of(env):
    return json.loads(python(env, "import json, gpujob.api.crd as m; print(json.dumps(m.crd()))"))


@contextmanager
def controller_process(env, *flags):
    command = [sys.executable, "-m", "gpujob", "controller", *flags]
    with subprocess.Popen(command, env=os.environ | env) as child:
        try:
            yield
        finally:
            child.terminate()
