"""`gpujob install` with no image, in a restricted namespace."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from gpujob.install.stock_image import PYTHON_IMAGE
from tests.kubelet.jobs import shell, task
from tests.kubelet.real import images, index
from tests.kubelet.real.buildah import wheels_of_dependencies
from tests.kubelet.real.release import NAMESPACE
from tests.support.commands import environment, eventually

pytestmark = pytest.mark.node

HOME = "stock"
CONTROLLER = "deployment/gpujob-controller"


@contextmanager
def in_place_of_the_charts_controller(node):
    node.kubectl("create", "namespace", HOME)
    node.kubectl("label", "namespace", HOME, "pod-security.kubernetes.io/enforce=restricted")
    node.kubectl("-n", NAMESPACE, "scale", CONTROLLER, "--replicas=0")
    try:
        eventually(lambda: not node.kubectl("-n", NAMESPACE, "get", "pods", "-o=name").stdout)
        yield
    finally:
        node.kubectl("-n", HOME, "delete", "deployments,pods", "--all", check=False)
        node.kubectl("-n", NAMESPACE, "scale", CONTROLLER, "--replicas=2")
        node.kubectl("-n", NAMESPACE, "rollout", "status", CONTROLLER, "--timeout=120s")


def test_a_stock_image_becomes_a_controller_once_it_reaches_an_index(node, jobs):
    stock = images.python()
    del stock.files[Path("/etc/pip.conf")]
    node.load(PYTHON_IMAGE, stock)

    def install(*flags):
        command = node.inside("gpujob", "install", "-n", HOME, "--no-crd", "--replicas=1", *flags)
        env = environment(node.kubeconfig)
        return subprocess.run(command, env=env, capture_output=True, text=True)

    with (
        in_place_of_the_charts_controller(node),
        index.serving(node, wheels_of_dependencies()) as address,
    ):
        failed = install(f"--index-url=http://reader:mistyped@{address}/simple")
        assert failed.returncode == 1
        assert "reaches no package index" in failed.stderr
        assert "--image" in failed.stderr
        assert "mistyped" not in failed.stdout + failed.stderr

        # Only the proxy knows this name.
        url = f"--index-url=http://{index.LOGIN}@index.invalid/simple"
        installed = install(url, f"--proxy=http://{address}")
        assert installed.returncode == 0, installed.stderr
        jobs.apply("job", {"tasks": [task("a", shell("main", "true"))], "plugins": {"ssh": []}})
        assert jobs.final_status("job")["phase"] == "Succeeded"

        found = node.kubectl("-n", HOME, "get", "deployments,pods,configmaps", "-o=json").stdout
        assert "hunter2" not in found
        log = node.kubectl("-n", HOME, "logs", CONTROLLER).stdout
        assert {json.loads(line)["level"] for line in log.splitlines()} == {"info"}
