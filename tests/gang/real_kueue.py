"""Runs Kueue from a built checkout, beside a cluster of its own and all on loopback."""

import json
from contextlib import contextmanager

import yaml

from gpujob.api.validation.crd import crd
from gpujob.kube import Resource
from gpujob.local.control_plane import ControlPlane
from gpujob.local.programs import ensure_programs
from tests.conftest import CONTROLLERS_WITHOUT_NODES
from tests.gang.stand_ins import KUEUE, install
from tests.support.cluster import Cluster
from tests.support.peers import WebhookServer, running

NAMESPACE = "kueue-system"
_WEBHOOKS = ("--v1-pod", "v1beta2-workload", "v1beta2-clusterqueue")

TOPOLOGIES = Resource(KUEUE.api_version, "Topology", "topologies", namespaced=False)
FLAVORS = Resource(KUEUE.api_version, "ResourceFlavor", "resourceflavors", namespaced=False)
QUEUES = Resource(KUEUE.api_version, "ClusterQueue", "clusterqueues", namespaced=False)
PRIORITIES = Resource(KUEUE.api_version, "WorkloadPriorityClass", "workloadpriorityclasses", False)
LOCAL_QUEUES = Resource(KUEUE.api_version, "LocalQueue", "localqueues")


@contextmanager
def cluster_with_kueue(checkout, folder):
    """A control plane with no nodes, whose Kueue evicts a group that is unready for 2 s."""
    with ControlPlane(ensure_programs(), folder) as plane:
        plane.start_api_server()
        plane.wait_for_api_server()
        cluster = Cluster(plane.kubeconfig)
        install(cluster, crd())
        with kueue_on(cluster, checkout, folder, recovery_timeout="2s"):
            plane.start_controller_manager(CONTROLLERS_WITHOUT_NODES)
            yield cluster


@contextmanager
def kueue_on(cluster, checkout, folder, recovery_timeout="30m"):
    server, log, config = WebhookServer(folder), folder / "kueue.log", folder / "kueue.yaml"
    cluster.kubectl("create", "namespace", NAMESPACE)
    cluster.kubectl("create", "secret", "generic", "kueue-webhook-server-cert", "-n", NAMESPACE)
    hooks = server.configurations(checkout, *_WEBHOOKS)
    install(cluster, *_definitions(checkout, server.url), *hooks)
    config.write_text(json.dumps(_settings(server, recovery_timeout)))
    with running(cluster, log, checkout / "bin/manager", f"--config={config}") as kueue:
        server.wait(kueue, log)
        yield


async def create_queue(stage):
    """Make the queue q, of 4 GPUs, and a high priority that is named after the namespace.

    Returns the kinds of which it made a cluster-wide object, each with the namespace's name.
    """
    name = stage.namespace
    quota = {"name": name, "resources": [{"name": "nvidia.com/gpu", "nominalQuota": 4}]}
    queue = {
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": ["nvidia.com/gpu"], "flavors": [quota]}],
    }
    shared = {QUEUES: {"spec": queue}, FLAVORS: {}, PRIORITIES: {"value": 100}}
    for resource, body in shared.items():
        await stage.create(resource, {"metadata": {"name": name}, **body})
    await stage.create(LOCAL_QUEUES, {"metadata": {"name": "q"}, "spec": {"clusterQueue": name}})
    return list(shared)


def _definitions(checkout, url):
    for path in (checkout / "config/components/crd/bases").iterdir():
        definition = yaml.load(path.read_text(), yaml.CSafeLoader)
        spec = definition["spec"]
        spec["versions"] = [version for version in spec["versions"] if version["storage"]]
        # One version needs no conversion, but Kueue starts only once it has put its CA here.
        webhook = {"clientConfig": {"url": f"{url}/convert"}, "conversionReviewVersions": ["v1"]}
        spec["conversion"] = {"strategy": "Webhook", "webhook": webhook}
        yield definition


def _settings(server, recovery_timeout):
    return {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "namespace": NAMESPACE,
        "health": {"healthProbeBindAddress": "0"},
        "metrics": {"bindAddress": "0"},
        "webhook": server.settings,
        "leaderElection": {"leaderElect": False},
        "integrations": {"frameworks": ["pod"]},
        "featureGates": {"VisibilityOnDemand": False},
        "waitForPodsReady": {"timeout": "30m", "recoveryTimeout": recovery_timeout},
    }
