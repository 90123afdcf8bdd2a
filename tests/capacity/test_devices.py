"""GPUs under Dynamic Resource Allocation count for nodes, pods and jobs as any others do."""

import json
from dataclasses import replace
from decimal import Decimal

import pytest

import gpujob
from gpujob.api.job import Job
from gpujob.api.names import GPU
from gpujob.api.quorum import Quorum
from gpujob.capacity import Demand, Fits, Never, fit
from gpujob.capacity.devices import Devices, read_allocation, read_device_class, read_slice
from gpujob.manifests import JobManifests
from gpujob.sdk.insight.doctor.checks import check_gpus
from gpujob.sdk.jobs.cluster_warnings import claim_warnings
from tests.sdk.insight.scenes import NOW, job, node, placed, running, unplaced, usage_of, why
from tests.support.devices import DRIVER, claim, device_class, request, resource_slice, template
from tests.support.specs import short

CLAIMED = f"{DRIVER}/device"
TWO_NODES = (resource_slice("a", 8), resource_slice("b", 8))
CLASSES = (device_class(), device_class("mig", "mig"), device_class("link", driver="link.example"))


def stored(found):
    return json.dumps(found | {"metadata": found["metadata"] | {"uid": "", "resourceVersion": ""}})


def devices(slices=TWO_NODES, classes=CLASSES):
    return Devices(
        [read_device_class(stored(c)) for c in classes], [read_slice(stored(s)) for s in slices]
    )


def cluster(*args, listed=0, **kwargs):
    return devices(*args, **kwargs).on_nodes([node("a", listed), node("b", listed)])


def claiming(*claims, replicas=2, known=None, metadata=None, **spec):
    """A running job whose claims the controller has read."""
    entries = [e for c in claims for e in (known or devices()).claimed_by(c["kind"], c)]
    named = [
        {"name": c["metadata"]["name"], f"r{c['kind'][1:]}Name": c["metadata"]["name"]}
        for c in claims
    ]
    spec = short(replicas, resourceClaims=named, plugins={"pytorch": []}, **spec)
    return Job(job(spec, "Running", claimedDevices=entries, metadata=metadata))


def verdict(view, nodes):
    return type(fit(Demand.of(view, Quorum.of(view)), nodes))


def processes(view):
    [container] = JobManifests(view).draft("worker", 0).containers
    return next(e["value"] for e in container["env"] if e["name"] == "PET_NPROC_PER_NODE")


def alternatives(*counts):
    choices = [{"name": f"n{n}", **request(n)["exactly"]} for n in counts]
    return {"name": "gpus", "firstAvailable": choices}


@pytest.mark.parametrize(
    ("requests", "spec", "gpus", "nproc"),
    [
        ([request(8)], {}, 8, "8"),
        ([request(2), request(1, "more"), request(1, "channel", "link")], {}, 3, "3"),
        ([request(1, of="link")], {"gpus": 4}, 4, "4"),
        ([request(2, of="mig")], {}, 2, "2"),
        ([request(None)], {}, 8, "gpu"),
        ([request(None, selectors=[{}])], {}, 0, "gpu"),
        ([alternatives(8, 4)], {}, 0, "gpu"),
        (
            [request(2), request(1, "more")],
            {"resources": {"claims": [{"name": "t", "request": "more"}]}},
            3,
            "1",
        ),
    ],
)
def test_a_claims_gpus_give_the_processes_and_the_gpu_hours(requests, spec, gpus, nproc):
    view = claiming(template("t", *requests), **spec)
    assert (view.gpus, processes(view)) == (2 * gpus, nproc)
    assert usage_of([view.stored], [running()], "job", NOW).total.total == round(gpus * 299.5)
    assert any("no GPU-hours" in text for text in claim_warnings(view)) == (gpus == 0)


def test_torchrun_counts_the_gpus_of_a_claim_that_cannot_be_read():
    assert processes(replace(claiming(template("t", request(8))), claimed=())) == "gpu"


def test_a_function_is_started_once_for_each_claimed_gpu():
    def train():
        pass

    assert gpujob.job(train, gpu_claim="t", plugins=["pytorch"]).spec.command[0] == "torchrun"


def test_the_gpus_of_a_claim_that_pods_share_count_once():
    view = claiming(claim("c", request(2)), replicas=4)
    pods = [running(index) for index in range(4)]
    assert (view.gpus, usage_of([view.stored], pods, "job", NOW).total.total) == (2, 2 * 299.5)


def test_kueue_is_said_to_refuse_a_claim_by_name_but_not_a_template():
    queued = {"labels": {"kueue.x-k8s.io/queue-name": "q"}}
    [warning] = claim_warnings(claiming(claim("c", request(1)), metadata=queued))
    assert warning.startswith("Kueue does not admit pods that name a ResourceClaim")
    assert not [*claim_warnings(claiming(template("t", request(1)), metadata=queued))]
    assert not [*claim_warnings(claiming(claim("c", request(1))))]


def test_a_gang_fits_on_as_many_gpus_as_the_slices_list():
    eight = template("t", request(8))
    assert verdict(claiming(eight), cluster()) is Fits
    assert verdict(claiming(eight, replicas=3), cluster()) is Never
    assert verdict(claiming(template("t", request(1, of="mig"))), cluster()) is Never


def test_a_class_can_serve_gpus_that_no_node_lists():
    classes = [device_class(extendedResourceName=GPU)]
    plain = Job(job(short(2, 8)))
    assert (verdict(plain, cluster(classes=classes)), verdict(plain, cluster())) == (Fits, Never)
    # Claims then draw on the same devices.
    view = claiming(template("t", request(8)), known=devices(classes=classes))
    assert view.claimed_gpus("worker") == {GPU: 8}


def test_a_gpu_that_is_listed_twice_counts_once():
    again = [resource_slice("a", 8, "vfio"), resource_slice("b", 9, generation=0)]
    for classes in (CLASSES, [device_class(extendedResourceName=GPU)]):
        nodes = cluster([*TWO_NODES, *again], classes, listed=8)
        assert check_gpus(nodes).summary == "16 GPUs: 2 nodes of 8."


@pytest.mark.parametrize(
    ("found", "of"),
    [
        (resource_slice("a", 1, allowMultipleAllocations=True), DRIVER),
        (resource_slice("", 1), DRIVER),
        (resource_slice("a", 1, "mig", consumesCounters=[]), "mig"),
    ],
)
def test_devices_that_cannot_be_counted_rule_no_gang_out(found, of):
    assert verdict(claiming(template("t", request(1, of=of)), replicas=9), cluster([found])) is Fits


def test_a_pod_holds_its_claims_devices_unless_they_are_its_own_requests():
    def allocated(annotations=(), **fields):
        results = [{"driver": DRIVER, "pool": "a", "device": "gpu-0", **fields}]
        users = [{"resource": "pods", "uid": ""}]
        status = {"allocation": {"devices": {"results": results}}, "reservedFor": users}
        metadata = {"name": "c", "annotations": dict.fromkeys(annotations, "true")}
        found = read_allocation(stored({"metadata": metadata, "status": status}))
        [pod] = devices().on_pods([placed("other", "a", 0)], [found])
        return pod.requests.get(CLAIMED)

    assert allocated() == Decimal(1)
    assert allocated(adminAccess=True) is None
    assert allocated(["resource.kubernetes.io/extended-resource-claim"]) is None


def test_why_names_the_other_way_to_ask_for_gpus():
    [finding] = why(job(short(1, 8)), pods=[unplaced()], nodes=cluster())
    assert "--gpu-claim TEMPLATE" in finding.steps[0].advice
    view = claiming(template("t", request(8)))
    [finding] = why(view.stored, pods=[unplaced()], nodes=cluster([], listed=8))
    assert "use --gpus" in finding.steps[0].advice


def test_what_may_not_be_listed_is_unknown():
    assert check_gpus([node("a", 0)], sees_devices=False).summary.startswith("Unknown")
    pod = unplaced(says="0/2 nodes are available: 2 cannot allocate all claims.")
    view = claiming(template("t", request(8)))
    [finding] = why(view.stored, pods=[pod], hidden="ResourceSlices")
    assert finding.summary == "No node has free devices that match its claims."
    assert finding.facts[0].text.startswith("You may not list ResourceSlices")
