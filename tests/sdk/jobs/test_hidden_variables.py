import pytest

import gpujob
from tests.plugins.jobs import task


def test_a_variable_from_envfrom_that_ours_would_hide_is_named(control_plane, namespace):
    entries = [f"--from-literal={key}=2" for key in ("NPROC_PER_NODE", "NNODES", "COLOUR")]
    control_plane.kubectl("create", "configmap", "mine", "-n", namespace, *entries)
    sources = [{"configMapRef": {"name": "mine"}, "prefix": "PET_"}, {"secretRef": {"name": "x"}}]
    container = {"envFrom": sources, "env": [{"name": "PET_NNODES", "value": "2"}]}
    job = {
        "apiVersion": "gpucloud.dev/v1",
        "kind": "GpuJob",
        "metadata": {"name": "job"},
        "spec": {"plugins": {"pytorch": []}, "tasks": [task("worker", 2, container)]},
    }
    with (
        gpujob.Client(kubeconfig=control_plane.kubeconfig, namespace=namespace) as client,
        pytest.warns(UserWarning, match="^PET_NPROC_PER_NODE in ConfigMap mine has no effect"),
    ):
        client.submit(job)
