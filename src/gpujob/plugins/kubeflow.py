"""Adds what Kubeflow's operators give a pod, beyond what the framework's own plugin does."""

from typing import Annotated

from msgspec import Meta

from gpujob.api.draft import PodDraft
from gpujob.api.model import Object
from gpujob.plugins.built_in import BuiltIn
from gpujob.plugins.edits import set_env
from gpujob.plugins.hosts import subdomain, template_spec
from gpujob.plugins.options import Options

PROCESSES = r"^(auto|cpu|gpu|[1-9][0-9]{0,5})$"
_NPROC = "PET_NPROC_PER_NODE"
_LEADERS = ("chief", "master", "launcher")


class KubeflowOptions(Options, frozen=True):
    nproc_per_node: Annotated[str, Meta(pattern=PROCESSES)] = "auto"


class Kubeflow(BuiltIn):
    """Edits a pod after the framework plugins, whose variables it reads."""

    options: KubeflowOptions
    stage = 3

    def implies(self) -> dict[str, list[str]]:
        flags = ["--publish-not-ready-addresses", "--disable-network-policy", "--host-lists=auto"]
        return {"svc": flags}

    def edit(self, pod: PodDraft) -> None:
        self._label(pod)
        self._resolve_pod_names(pod)
        written = template_spec(self.job, pod.task.name)["containers"]
        for container, original in zip(pod.containers, written, strict=False):
            if "pytorch" in self.job.spec.plugins:
                processes = self.options.nproc_per_node
                if _NPROC not in _variables(original):
                    set_env([container], {_NPROC: processes})
                if processes.isdigit():
                    set_env([container], {"WORLD_SIZE": self.job.replicas * int(processes)})
            if "jax" in self.job.spec.plugins and pod.task.name == "worker":
                set_env([container], _jax_variables(_variables(container)))

    def _label(self, pod: PodDraft) -> None:
        task = pod.task.name
        labels = {"job-name": self.job.name, "replica-type": task, "replica-index": str(pod.index)}
        if "mpijob" in self.job.spec.plugins:
            labels["job-role"] = task
        elif task in _LEADERS:
            labels["job-role"] = "master"
        pod.labels.update({f"training.kubeflow.org/{key}": text for key, text in labels.items()})

    def _resolve_pod_names(self, pod: PodDraft) -> None:
        """Add a search domain, so that bare pod names resolve.

        Kubeflow makes a Service for each pod to that end.
        """
        namespace = self.job.namespace or "default"
        domain = f"{subdomain(self.job, pod.task.name)}.{namespace}.svc.{self.job.cluster_domain}"
        searches = pod.spec.setdefault("dnsConfig", {}).setdefault("searches", [])
        if domain not in searches:
            searches.append(domain)


def _variables(container: Object) -> dict[str, str]:
    return {entry["name"]: entry.get("value", "") for entry in container.get("env", ())}


def _jax_variables(given: dict[str, str]) -> dict[str, str]:
    host, _, port = given.get("JAX_COORDINATOR_ADDRESS", "").rpartition(":")
    return {
        "COORDINATOR_ADDRESS": host,
        "COORDINATOR_PORT": port,
        "NUM_PROCESSES": given.get("JAX_NUM_PROCESSES", ""),
        "PROCESS_ID": given.get("JAX_PROCESS_ID", ""),
    }
