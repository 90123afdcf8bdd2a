"""Gives each pod a name in DNS, lists those names, and keeps strangers out."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal

from gpujob.api.draft import PodDraft, SideObject
from gpujob.api.model import Object
from gpujob.api.names import JOB_LABEL
from gpujob.plugins.built_in import BuiltIn
from gpujob.plugins.edits import add_env, fits_config_map, fits_variable, volume_name
from gpujob.plugins.hosts import addresses, malformed_names, template_spec
from gpujob.plugins.options import Options, Port


class SvcOptions(Options, frozen=True):
    publish_not_ready_addresses: bool = False
    disable_network_policy: bool = False
    inject_hosts_env: bool = True
    host_lists: Literal["always", "auto", "never"] = "always"
    open_port: tuple[Port, ...] = ()
    private_port: tuple[Port, ...] = ()


def rendezvous_on(port: int) -> list[str]:
    """The arguments with which a framework implies this plugin.

    Its pods may become Ready only by meeting, so their names must resolve before that.
    """
    return ["--publish-not-ready-addresses", f"--private-port={port}"]


class Svc(BuiltIn):
    options: SvcOptions
    stage = -2

    def problems(self) -> Iterator[str]:
        if self.job.name[:1].isdigit() or "." in self.job.name:
            yield "the job's name must start with a letter and have no dot, to name a Service"
        yield from malformed_names(self.job)
        if not fits_config_map(self._data):
            yield (
                f"the host lists of {self.job.replicas} pods pass a ConfigMap's limit of 1 MiB; "
                "shorten the job's name, or do without them by giving svc --host-lists=never"
            )

    def edit(self, pod: PodDraft) -> None:
        pod.spec["hostname"] = pod.spec.get("hostname") or pod.name
        pod.spec["subdomain"] = pod.spec.get("subdomain") or self.job.name
        volume = {"name": volume_name(self.job, "svc"), "configMap": {"name": self._config_map}}
        pod.add_volume(volume, {"mountPath": "/etc/volcano"}, pod.all_containers)
        if self.options.inject_hosts_env:
            add_env(pod.all_containers, [self._reference(key) for key in self._variables])

    def objects(self) -> Iterator[SideObject]:
        yield SideObject(self._service())
        yield SideObject.config_map(self._config_map, self._data)
        if not self.options.disable_network_policy:
            yield SideObject(self._network_policy())

    @property
    def _config_map(self) -> str:
        return f"{self.job.name}-svc"

    @cached_property
    def _data(self) -> dict[str, str]:
        counts = {
            f"VC_{_key(t.name).upper()}_NUM": str(t.replicas) for t in self.job.tasks.values()
        }
        if self.options.host_lists == "never":
            return counts
        data = dict(self._host_lists()) | counts
        return data if self.options.host_lists == "always" or fits_config_map(data) else counts

    def _host_lists(self) -> Iterator[tuple[str, str]]:
        for task in self.job.tasks:
            hosts = addresses(self.job, task)
            yield f"{_key(task)}.host", "\n".join(hosts)
            # The key goes too when the job outgrows it, since older pods still refer to it.
            if fits_variable(name := f"VC_{_key(task).upper()}_HOSTS", value := ",".join(hosts)):
                yield name, value

    @cached_property
    def _variables(self) -> list[str]:
        return [key for key in self._data if key.startswith("VC_")]

    def _reference(self, key: str) -> Object:
        source: Object = {"name": self._config_map, "key": key}
        if key.endswith("_HOSTS"):
            source["optional"] = True  # A container must be able to restart once the key has gone.
        return {"name": key, "valueFrom": {"configMapKeyRef": source}}

    def _service(self) -> Object:
        spec: Object = {"clusterIP": "None", "selector": {JOB_LABEL: self.job.name}}
        if self.options.publish_not_ready_addresses:
            spec["publishNotReadyAddresses"] = True
        metadata = {"name": self.job.name}
        return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}

    def _network_policy(self) -> Object:
        ingress: list[Object] = [{"from": [{"podSelector": self._own_pods()}]}]
        if ports := self._open_ports():
            ingress.append({"from": [{"podSelector": {}}], "ports": ports})
        return {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": {"name": self.job.name},
            "spec": {
                "podSelector": self._own_pods(),
                "policyTypes": ["Ingress"],
                "ingress": ingress,
            },
        }

    def _own_pods(self) -> Object:
        return {"matchLabels": {JOB_LABEL: self.job.name}}

    def _open_ports(self) -> list[Object]:
        """What the rest of the namespace may reach."""
        declared = {
            (port["containerPort"], port.get("protocol") or "TCP")
            for task in self.job.tasks
            for kind in ("initContainers", "containers")
            for container in template_spec(self.job, task).get(kind, ())
            for port in container.get("ports", ())
        }
        return [
            {"port": number, "protocol": protocol}
            for number, protocol in sorted(declared | {(n, "TCP") for n in self.options.open_port})
            if number not in self.options.private_port
        ]


def _key(task: str) -> str:
    return task.replace("-", "_")
