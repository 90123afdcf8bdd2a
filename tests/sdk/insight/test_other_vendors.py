"""GPUs that are not nvidia.com/gpu: a known vendor's, a job's own name, and an operator's."""

from decimal import Decimal

import pytest
from msgspec.structs import replace

from gpujob.capacity import Node
from gpujob.sdk.insight.doctor.checks import check_gpus
from gpujob.sdk.insight.reports.description import description_of
from gpujob.sdk.insight.reports.overview import node_use
from gpujob.sdk.insight.reports.summaries import summary_of
from tests.sdk.insight.scenes import (
    NOW,
    commands_of,
    facts_of,
    job,
    nodes,
    placed,
    running,
    unplaced,
    usage_of,
    why,
)
from tests.support.specs import short

AMD, NPU = "amd.com/gpu", "example.com/npu"
WAYS = pytest.mark.parametrize(
    ("resource", "spec", "status"),
    [
        (AMD, short(gpus=2, gpuResource=AMD), {}),
        (NPU, short(gpus=2, gpuResource=NPU), {}),
        (NPU, short(resources={"limits": {NPU: 2}}), {"gpuResources": [NPU]}),
    ],
)


def offering(resource, gpus):
    return [Node(name="node-0", allocatable={resource: Decimal(gpus), "cpu": Decimal(1)})]


@WAYS
def test_every_report_counts_another_vendors_gpus(resource, spec, status):
    stored, cluster = job(spec, "Running", **status), offering(resource, 8)
    holder = replace(placed("train", "node-0", 0), requests={resource: Decimal(2)})
    [use] = node_use(cluster, [holder], "default", summary_of(stored).gpu_resources)
    assert (use.gpus, use.holders) == (8, {"train": 2})
    assert check_gpus(cluster, [stored]).summary == "8 GPUs: 1 node of 8."
    assert description_of(stored, [running()], NOW).ranks[0].gpus_per_pod == 2
    assert usage_of([stored], [running()], "job", NOW).total.total == 2 * 299.5


@WAYS
def test_why_blames_another_vendors_gpus_before_anything_else(resource, spec, status):
    resources = spec.get("resources", {}) | {"requests": {"cpu": 1}}
    taken = {resource: Decimal(2), "cpu": Decimal(1)}
    [finding] = why(
        job(spec | {"resources": resources}, **status),
        pods=[unplaced()],
        nodes=offering(resource, 2),
        placed_pods=[replace(placed("other", "node-0", 0), requests=taken)],
    )
    assert (finding.topic, facts_of(finding)["Free"]) == ("Busy", "0 of 2")
    assert resource in finding.summary


def test_another_vendors_gpus_are_no_substitute():
    stored = job(short(gpus=2, gpuResource=AMD))
    [finding] = why(stored, pods=[unplaced()], nodes=nodes(2))
    assert finding.summary == "No node has any GPUs (amd.com/gpu)."
    [finding] = why(stored, pods=[unplaced()], nodes=offering(AMD, 1))
    assert '{"spec":{"gpus":1}}' in commands_of(finding)[0]
