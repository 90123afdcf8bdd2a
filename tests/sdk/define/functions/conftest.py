import os
import subprocess
import sys
import textwrap
import types

import pytest

from gpujob.sdk.define.code.staging import Staged
from gpujob.sdk.define.functions import calls


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Runs text as a script, beside the other modules given, and returns its globals."""
    before = set(sys.modules)

    def run(text, **modules):
        (tmp_path / "code").mkdir(exist_ok=True)
        for name, body in modules.items():
            (tmp_path / f"code/{name}.py").write_text(textwrap.dedent(body))
        monkeypatch.syspath_prepend(tmp_path / "code")
        (file := tmp_path / "script.py").write_text(textwrap.dedent(text))
        module = sys.modules["script"] = types.ModuleType("script")
        module.__file__ = str(file)
        exec(compile(file.read_text(), file, "exec", dont_inherit=True), vars(module))
        return module

    yield run
    for name in set(sys.modules) - before:
        if str(tmp_path) in (getattr(sys.modules[name], "__file__", None) or ""):
            del sys.modules[name]


@pytest.fixture
def pod(tmp_path):
    """Runs a function job's command with these entries of `env`, where the script is gone."""

    def run(entries, python=sys.executable):
        (tmp_path / "script.py").unlink(missing_ok=True)
        (code := tmp_path / "code").mkdir(exist_ok=True)
        secrets = Staged.of(entries).variables
        env = {"GPUJOB_INDEX": "0", "GPUJOB_CODE": str(code), "PATH": os.environ["PATH"]}
        for entry in entries:
            found = entry.get("valueFrom", {}).get("secretKeyRef")
            env[entry["name"]] = secrets[found["name"]][found["key"]] if found else entry["value"]
        _, *words = calls.command_for(several_in_a_pod=False)
        return subprocess.run([python, *words], env=env, cwd=code, capture_output=True, text=True)

    return run


@pytest.fixture
def result(pod):
    def run(entries, python=sys.executable):
        ran = pod(entries, python)
        assert ran.returncode == 0, ran.stderr
        return calls.result_in(None, ran.stdout.splitlines())

    return run
