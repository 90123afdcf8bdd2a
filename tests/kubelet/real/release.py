"""The controller as an operator installs it: from the chart, with the default values."""

import subprocess

import yaml

from tests.kubelet.real.buildah import controller_archive
from tests.support.operator_tools import CHART, helm

NAMESPACE = "gpujob-system"


def controller_image():
    """The archive of the image that the chart names. Running this file builds it ahead."""
    return controller_archive(yaml.safe_load((CHART / "values.yaml").read_text())["image"])


def install_chart(node):
    node.load_archive(controller_image())
    node.kubectl("create", "namespace", NAMESPACE)
    node.kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")
    command = (helm(), "install", "gpujob", CHART, f"--namespace={NAMESPACE}")
    # A home of its own keeps the user's settings and plugins out.
    variables = ("env", "-i", f"HOME={node.kubeconfig.parent}", f"KUBECONFIG={node.kubeconfig}")
    subprocess.run(node.inside(*variables, *command), check=True)
    rollout = ("rollout", "status", "deployment/gpujob-controller", "--timeout=120s")
    if node.kubectl("-n", NAMESPACE, *rollout, check=False).returncode:
        pods = node.kubectl("-n", NAMESPACE, "get", "pods,events").stdout
        raise AssertionError(f"The controller is not ready.\n{pods}\n{controller_logs(node)}")


def controller_logs(node, tail="--tail=-1"):
    selector = "--selector=app.kubernetes.io/name=gpujob"
    return node.kubectl("-n", NAMESPACE, "logs", selector, tail, check=False).stdout


if __name__ == "__main__":
    controller_image()
