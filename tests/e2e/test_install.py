"""The wheel, with no extra and far from the checkout, is enough to run a job."""

import os
import subprocess
import sys

import pytest

from tests.support.commands import REPOSITORY

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def test_the_wheel_runs_a_local_job_from_another_folder(tmp_path):
    scripts, wheels, work = tmp_path / "venv/bin", tmp_path / "wheels", tmp_path / "work"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", scripts.parent], check=True)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", wheels, REPOSITORY], check=True)
    install = [*pip, "--python", scripts / "python", "install", "--no-compile"]
    constraints = REPOSITORY / "constraints.txt"
    subprocess.run([*install, "--constraint", constraints, *wheels.iterdir()], check=True)

    work.mkdir()
    (work / "where.py").write_text("import gpujob; print(gpujob.__file__)")
    command = ["run", "--local", "--replicas=2", "--plugin=pytorch", "--", "python", "where.py"]
    result = subprocess.run(
        [scripts / "gpujob", *command],
        env=os.environ | {"PATH": os.defpath, "PYTHONPATH": "", "KUBECONFIG": str(work / "none")},
        cwd=work,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count(f"{scripts.parent}/lib") == 2
