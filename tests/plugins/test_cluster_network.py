"""What pods assume of the cluster's network: its DNS domain, and Cilium's identities."""

import re
from dataclasses import replace

import pytest
import yaml

from gpujob.api.names import JOB_LABEL
from gpujob.controller.service import own_cluster_domain
from gpujob.manifests import JobManifests
from tests.plugins.jobs import manifests
from tests.support.commands import code_blocks


@pytest.mark.parametrize(
    ("search", "domain"),
    [
        ("search svc.svc.k8s.example svc.k8s.example k8s.example corp.example", "k8s.example"),
        ("search ml.svc.k8s.example svc.k8s.example. k8s.example", "k8s.example"),
        ("search corp.example", "cluster.local"),
    ],
)
def test_bare_pod_names_resolve_in_the_controllers_own_domain(search, domain, tmp_path):
    (file := tmp_path / "resolv.conf").write_text(f"nameserver 10.0.0.10\n{search}\n")
    job = replace(manifests({"kubeflow": []}).job, cluster_domain=own_cluster_domain(file))
    pod = JobManifests(job).draft("worker", 0)
    assert pod.spec["dnsConfig"]["searches"] == [f"demo.default.svc.{domain}"]


@pytest.mark.parametrize("plugin", ["pytorch", "kubeflow", "batch", "jobset"])
def test_the_manuals_exclusions_leave_a_task_one_cilium_identity(plugin):
    [values] = (block for block in code_blocks("operations.md", "yaml") if "labels: >-" in block)
    excluded = "|".join(word.removeprefix("!") for word in yaml.safe_load(values)["labels"].split())
    job = manifests({plugin: []})
    first, other = (
        {k: v for k, v in job.draft("worker", n, n).labels.items() if not re.match(excluded, k)}
        for n in (0, 1)
    )
    assert first == other
    assert JOB_LABEL in first
