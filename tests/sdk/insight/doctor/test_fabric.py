"""What `doctor` and `run` say that a job needs for each kind of fabric."""

import json
import shlex
import tomllib
from decimal import Decimal

import pytest
from msgspec.structs import replace

import gpujob
from gpujob.api.job import Job
from gpujob.cli.screens.why import doctor_screen
from gpujob.manifests import JobManifests
from gpujob.sdk.insight.doctor.fabric import check_fabric
from gpujob.sdk.jobs.cluster_warnings import task_without_fabric
from tests.sdk.insight.scenes import node, nodes
from tests.support.commands import invoke

EFA, GKE = "vpc.amazonaws.com/efa", "networking.gke.io.networks/rdma-"
MULTUS = "k8s.v1.cni.cncf.io/networks"
INTERFACES = [
    {"interfaceName": f"eth{number}", "network": name}
    for number, name in enumerate(["default", "rdma-0", "rdma-1"])
]


def having(devices, count=2):
    more = {name: Decimal(amount) for name, amount in devices.items()}
    return [replace(each, allocatable=each.allocatable | more) for each in nodes(count)]


@pytest.mark.parametrize(
    ("devices", "limits", "annotations"),
    [
        ({EFA: 32}, {EFA: "32"}, {}),
        ({"rdma/shared_ib": 63, "rdma/none_left": 0}, {"rdma/shared_ib": "1"}, {}),
        ({"nvidia.com/hostdev": 2}, {"nvidia.com/hostdev": "2"}, {MULTUS: "ib,ib"}),
        (
            {f"{GKE}0": 1, f"{GKE}0.IP": 64, f"{GKE}1": 1},
            {f"{GKE}0": "1", f"{GKE}1": "1"},
            {
                "networking.gke.io/default-interface": "eth0",
                "networking.gke.io/interfaces": json.dumps(INTERFACES, separators=(",", ":")),
            },
        ),
    ],
)
def test_the_flags_and_the_settings_both_give_a_job_the_fabric(
    devices, limits, annotations, tmp_path, monkeypatch
):
    def spec(*flags):
        ran = invoke(tmp_path / "none", "run", "--dry-run", "-ojson", "--image=i", *flags, "true")
        assert ran.exit_code == 0, ran.stderr
        return json.loads(ran.stdout)["spec"]

    monkeypatch.chdir(tmp_path)
    check = check_fabric(having(devices), {"nvidia.com/hostdev": "ib"}, "")
    given = spec(*shlex.split(check.step.advice.partition(", pass ")[2]))
    assert (given["resources"], given["capabilities"]) == ({"limits": limits}, ["IPC_LOCK"])
    assert given.get("podAnnotations", {}) == annotations
    screen = "\n".join(line.plain for line in doctor_screen([check], 40))
    (tmp_path / "pyproject.toml").write_text(screen[screen.index("# ") :])
    assert tomllib.loads(screen[screen.index("# ") :])["tool"]["gpujob"] == check.settings
    assert spec() == given


def test_no_capability_is_suggested_where_pod_security_would_refuse_it():
    assert check_fabric(having({EFA: 4}), {}, "baseline").settings == {"resource": {EFA: 4}}


def test_other_devices_and_nodes_without_gpus_are_no_fabric():
    storage = replace(node("storage", 0), allocatable={"rdma/ib": Decimal(1)})
    assert check_fabric([storage, *having({"example.com/processor": 1})], {}, "") is None


@pytest.mark.parametrize(
    ("arguments", "misses"),
    [
        ({}, True),
        ({"replicas": 1}, False),
        ({"gpus": 0}, False),
        ({"scheduling": {"schedulingPolicy": {"basic": {}}}}, False),
        ({"resource": {"rdma/ib": 1}}, False),
        ({"annotation": {MULTUS: "ib"}}, False),
    ],
)
def test_only_gpu_pods_that_work_together_can_miss_the_fabric(arguments, misses):
    job = gpujob.job(["true"], **{"replicas": 2, "gpus": 8} | arguments)
    assert bool(task_without_fabric(Job(job))) == misses


def test_a_network_device_is_not_taken_for_a_gpu_and_a_capability_keeps_the_rest_dropped():
    job = gpujob.job(name="a", resource={EFA: 1}, capability="net_bind_service", run_as_user=1)
    [container] = JobManifests(job).draft("worker", 0).containers
    assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in container["env"]
    capabilities = container["securityContext"]["capabilities"]
    assert capabilities == {"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"capability": "IPCLOCK"}, "did you mean IPC_LOCK"),
        ({"resource": {"nvidia.com/gpu": 8}}, r"ask for GPUs with spec\.gpus"),
        ({"resource": {EFA: "0.5"}}, "must be a whole number"),
        ({"resource": {"efa": 1}}, "a name with a domain"),
        ({"gpu_claim": "Eight GPUs"}, "lower-case letters"),
        ({"annotation": {"a b": "c"}}, "podAnnotations"),
        ({"ttl": "soon"}, "'soon' must be"),
    ],
)
def test_a_slip_in_a_flag_is_named_at_once(arguments, message):
    with pytest.raises(gpujob.InvalidJob, match=message):
        gpujob.job(["true"], **arguments)
