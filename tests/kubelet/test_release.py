"""The controller's own pods."""

import json
import re
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.kubelet.real.images import REPOSITORY
from tests.kubelet.real.release import NAMESPACE, controller_logs

pytestmark = pytest.mark.node

IMPORT_ALL_BUT_THE_LOCAL_CLUSTER = """
import importlib, pathlib, gpujob

folder = pathlib.Path(gpujob.__file__).parent
for file in folder.rglob("*.py"):
    parts = file.relative_to(folder).with_suffix("").parts
    if parts[0] != "local" and parts[-1] not in ("__main__", "bootstrap"):  # Those two are scripts.
        name = ".".join(["gpujob", *parts]).removesuffix(".__init__")
        print(importlib.import_module(name).__name__)
"""
LIST_PACKAGES = """
import importlib.metadata

for package in importlib.metadata.distributions():
    print(f"{package.name}=={package.version}")
"""


def python_in_the_image(node, program):
    pod = ("-n", NAMESPACE, "exec", "deployment/gpujob-controller")
    return node.kubectl(*pod, "--", "python", "-c", program).stdout


def versions(text):
    pins = re.findall(r"(?m)^(\S+)==(\S+)$", text)
    return {canonicalize_name(name): version for name, version in pins}


def test_the_controller_runs_unprivileged_under_the_charts_account(real):
    pods = json.loads(real.kubectl("-n", NAMESPACE, "get", "pods", "-o", "json").stdout)["items"]
    assert [pod["spec"]["serviceAccountName"] for pod in pods] == ["gpujob-controller"] * 2
    assert [pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods] == [0, 0]
    logs = controller_logs(real)
    assert logs
    assert "forbidden" not in logs.lower()


def test_only_the_local_cluster_needs_what_the_dockerfile_uninstalls(real):
    imported = python_in_the_image(real, IMPORT_ALL_BUT_THE_LOCAL_CLUSTER).split()
    assert "gpujob.controller.process" in imported


def test_every_package_in_the_image_is_pinned(real):
    pinned = versions((REPOSITORY / "constraints.txt").read_text())
    installed = versions(python_in_the_image(real, LIST_PACKAGES))
    assert [name for name, _ in installed.items() - pinned.items()] == ["gpujob"]


def test_the_dockerfile_uninstalls_only_dependencies():
    """pip merely warns of a name that is not installed."""
    [removed] = re.findall(
        r"pip uninstall --yes ([\w -]+)", (REPOSITORY / "Dockerfile").read_text()
    )
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    assert set(removed.split()) <= {Requirement(line).name for line in project["dependencies"]}
