"""The wheel, with no extra and far from the checkout, is enough to run a job."""

import os
import subprocess
import sys

import pytest

from tests.support.commands import REPOSITORY, SCRIPTS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def test_the_wheel_runs_a_local_job_from_another_folder(tmp_path):
    scripts, wheels, work = tmp_path / "venv/bin", tmp_path / "wheels", tmp_path / "work"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", scripts.parent], check=True)
    # With uv, which is quicker. The real kubelet's tests install gpujob with pip.
    uv, python = [SCRIPTS / "uv", "--quiet"], f"--python={scripts / 'python'}"
    subprocess.run([*uv, "build", python, "--wheel", "--out-dir", wheels, REPOSITORY], check=True)
    install = [*uv, "pip", "install", python, "--constraint", REPOSITORY / "constraints.txt"]
    subprocess.run([*install, *wheels.glob("*.whl")], check=True)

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
