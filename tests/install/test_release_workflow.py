"""What can be checked of the release workflow without a runner or a registry."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest
import yaml

from tests.install.helpers import run_helm
from tests.support.operator_tools import CHART, helm, installed

REPOSITORY = CHART.parents[1]
WORKFLOW = REPOSITORY / ".github/workflows/release.yaml"
VERSION = version("gpujob")


def check_versions(repository, tag):
    command = [sys.executable, repository / "scripts/check_versions.py", tag]
    return subprocess.run(command, capture_output=True, text=True)


def test_this_version_could_be_released():
    result = check_versions(REPOSITORY, f"v{VERSION}")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("file", "prefix", "place"),
    [
        ("pyproject.toml", '\nversion = "', "pyproject.toml: version"),
        ("deploy/chart/Chart.yaml", "\nversion: ", "Chart.yaml: version"),
        ("deploy/chart/Chart.yaml", "\nappVersion: ", "Chart.yaml: appVersion"),
        ("deploy/chart/values.yaml", "\nimage: gpujob:", "values.yaml: the tag of image"),
    ],
)
def test_a_version_that_differs_stops_the_release(tmp_path, file, prefix, place):
    shutil.copy(REPOSITORY / "pyproject.toml", tmp_path)
    for folder in ("scripts", "deploy/chart"):
        shutil.copytree(REPOSITORY / folder, tmp_path / folder)
    text = (tmp_path / file).read_text()
    (tmp_path / file).write_text(text.replace(prefix + VERSION, prefix + "0.0.1"))
    result = check_versions(tmp_path, f"v{VERSION}")
    assert (result.returncode, result.stderr) == (1, f"{place} is 0.0.1, not {VERSION}\n")


@pytest.mark.cluster
def test_actionlint_finds_no_fault():
    subprocess.run([installed("actionlint") / "bin" / "actionlint", WORKFLOW], check=True)


@pytest.mark.cluster
def test_the_published_chart_runs_the_published_image(tmp_path):
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["release"]["steps"]
    [script] = [step["run"] for step in steps if "helm package" in step.get("run", "")]
    shutil.copytree(CHART, tmp_path / "deploy/chart")
    image = f"registry.example:5000/team/gpujob:{VERSION}"
    variables = {"IMAGE": image, "RUNNER_TEMP": tmp_path, "HOME": tmp_path}
    variables["PATH"] = f"{helm().parent}:{os.defpath}"
    subprocess.run(["bash", "-e", "-c", script], cwd=tmp_path, env=variables, check=True)

    rendered = run_helm(tmp_path, "template", tmp_path / f"dist/gpujob-{VERSION}.tgz").stdout
    [deployment] = [o for o in yaml.safe_load_all(rendered) if o and o["kind"] == "Deployment"]
    assert deployment["spec"]["template"]["spec"]["containers"][0]["image"] == image
