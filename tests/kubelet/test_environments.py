"""Commands whose Python is set up by the image's entrypoint, or by uv, stay warm in place."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.inpod.test_uv import PROJECT, UV, write_wheel
from tests.kubelet.real import images, index
from tests.support.commands import environment

pytestmark = pytest.mark.node

# It stays process 1, as an init does.
ENTRYPOINT = 'echo entered; export PYTHONPATH=/opt/library; "$@"; exit $?'
TRAIN = """
import library, os, sys
os.mkdir(os.environ["MADE"])
print("warm" if library.importer == os.getppid() else "cold", flush=True)
sys.exit(os.environ["GPUJOB_ATTEMPT"] == "0")
"""
LIBRARY = "import os; importer = os.getpid()"


def test_the_environment_is_made_once_and_every_attempt_is_warm(node, jobs, tmp_path):
    image = images.python()
    image.config["Entrypoint"] = ["sh", "-c", ENTRYPOINT, "sh"]
    image.files |= {Path("/opt/library/library.py"): LIBRARY, Path("/etc/pip.conf"): ""}
    node.load("example/entrypoint:1", image)

    code, served = tmp_path / "code", tmp_path / "served"
    (code / "wheels").mkdir(parents=True)
    served.mkdir()
    (code / "train.py").write_text(TRAIN)
    (code / "pyproject.toml").write_text(PROJECT)
    for name in ("library", "optional"):
        write_wheel(code / "wheels", name, 1, {f"{name}.py": LIBRARY})
    offline = {"HOME": str(tmp_path), "UV_OFFLINE": "1", "UV_PYTHON": sys.executable}
    subprocess.run([UV, "lock", "--quiet"], cwd=code, env=offline, check=True)
    write_wheel(served, "uv", "0.9", {"uv-0.9.data/scripts/uv": UV.read_bytes()})

    def run(name, *words):
        flags = ["-d", f"--name={name}", "--image=example/entrypoint:1", f"--code={code}"]
        flags += ["--no-outputs", "--restart-in-place", "--max-retry=1", "--preload=library"]
        command = node.inside("gpujob", "run", "-n", jobs.namespace, *flags, *words)
        subprocess.run(command, env=environment(node.kubeconfig), check=True)

    with index.serving(node, served) as address:
        pip = [f"--env=PIP_INDEX_URL=http://{index.LOGIN}@{address}"]
        pip += [f"--env=PIP_TRUSTED_HOST={address}", "--env=MADE=/gpujob/scratch/made"]
        run("uv", *pip, "--run-as-user=1234", "--", "uv", "run", "--locked", "train.py")
        run("kept", "--keep-entrypoint", "--env=MADE=/made", "--", "python", "train.py")
        for name, once in (("kept", "entered"), ("uv", "Creating virtual environment")):
            status = jobs.final_status(name)
            assert (status["phase"], status["attempt"]) == ("Succeeded", 1)
            log = jobs.logs(name)
            assert (log.count(once), log.count("warm\n")) == (1, 2), log
