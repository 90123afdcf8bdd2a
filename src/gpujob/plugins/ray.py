"""Starts a Ray cluster, and puts its head behind a Service."""

import secrets
import shlex
from base64 import b64encode
from collections.abc import Iterator
from functools import cached_property

from gpujob.api.draft import PodDraft, SideObject, literal
from gpujob.api.model import Object
from gpujob.api.names import JOB_LABEL, MAX_NAME_LENGTH, TASK_LABEL
from gpujob.api.validation import suggestion
from gpujob.plugins.base import Plugin
from gpujob.plugins.edits import add_env, add_port
from gpujob.plugins.hosts import address, template_spec
from gpujob.plugins.options import Options, Port, TaskName
from gpujob.plugins.svc import rendezvous_on

_SERVICE_SUFFIX = "-head-svc"
_TOKEN = "RAY_AUTH_TOKEN"


class RayOptions(Options, frozen=True, rename="camel"):
    head: TaskName = "head"
    head_container: str = "head"
    worker: TaskName = "worker"
    worker_container: str = "worker"
    port: Port = 6379
    dashboard_port: Port = 8265
    client_port: Port = 10001


class Ray(Plugin):
    options: RayOptions

    def implies(self) -> dict[str, list[str]]:
        for_users = (self.options.dashboard_port, self.options.client_port)
        arguments = [*rendezvous_on(self.options.port), "--host-lists=auto"]
        return {"svc": [*arguments, *(f"--open-port={port}" for port in for_users)]}

    def problems(self) -> Iterator[str]:
        head = self.job.tasks.get(self.options.head)
        if head is None:
            yield f"Ray needs a task named {self.options.head}, or one named with --head"
        elif head.replicas > 1:
            yield f"a Ray cluster has one head, but task {head.name} has {head.replicas} replicas"
        for task, (flag, wanted) in self._containers.items():
            names = [c["name"] for c in template_spec(self.job, task).get("containers", ())]
            if wanted not in names:
                hint = suggestion(wanted, names) or f"; name one of {', '.join(names)} with {flag}"
                yield f"task {task} has no container {wanted[:MAX_NAME_LENGTH]!r}{hint}"
        if len(set(self._ports.values())) < len(self._ports):
            yield "--port, --dashboardPort and --clientPort must differ"
        if len(self.job.name) > (most := MAX_NAME_LENGTH - len(_SERVICE_SUFFIX)):
            yield (
                f"the job's name may have at most {most} characters, as the name of the Service "
                f"<job>{_SERVICE_SUFFIX} is limited to {MAX_NAME_LENGTH}"
            )

    def edit(self, pod: PodDraft) -> None:
        if self._needs_token:  # In every task, since a driver needs it too.
            source = {"secretKeyRef": {"name": self._secret, "key": "token"}}
            add_env(pod.containers, [{"name": _TOKEN, "valueFrom": source}])
        if pod.task.name not in self._containers:
            return
        _, name = self._containers[pod.task.name]
        container = next(c for c in pod.containers if c["name"] == name)
        is_head = pod.task.name == self.options.head
        container["command"] = ["sh", "-c", self._start_head if is_head else self._start_worker]
        if is_head:
            for port_name, number in self._ports.items():
                add_port(pod, [container], port_name, number)

    def objects(self) -> Iterator[SideObject]:
        # By number, as the template may have declared a port under a name of its own.
        ports = [
            {"name": name, "port": number, "targetPort": number, "protocol": "TCP"}
            for name, number in self._ports.items()
        ]
        selector = {JOB_LABEL: self.job.name, TASK_LABEL: self.options.head}
        yield SideObject(
            {
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": {"name": f"{self.job.name}{_SERVICE_SUFFIX}"},
                "spec": {"type": "ClusterIP", "selector": selector, "ports": ports},
            }
        )
        if self._needs_token:
            secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": self._secret}}
            yield SideObject(secret, generate=_new_token)

    @property
    def _secret(self) -> str:
        return f"{self.job.name}-ray"

    @cached_property
    def _needs_token(self) -> bool:
        """Recent Ray does not start without one that all nodes share. The user may bring it."""
        return not any(
            variable["name"] in (_TOKEN, f"{_TOKEN}_PATH")
            for task in self.job.tasks
            for container in template_spec(self.job, task)["containers"]
            for variable in container.get("env", ())
        )

    @cached_property
    def _containers(self) -> dict[str, tuple[str, str]]:
        """By task: the argument that names the container which runs Ray, and its value."""
        roles = {
            self.options.worker: ("--workerContainer", self.options.worker_container),
            self.options.head: ("--headContainer", self.options.head_container),
        }
        return {task: role for task, role in roles.items() if task in self.job.tasks}

    @cached_property
    def _ports(self) -> dict[str, int]:
        return {
            "gcs": self.options.port,
            "dashboard": self.options.dashboard_port,
            "client-server": self.options.client_port,
        }

    @cached_property
    def _start_head(self) -> str:
        return (
            f"ray start --head --block --dashboard-host=0.0.0.0 --port={self.options.port} "
            f"--dashboard-port={self.options.dashboard_port} "
            f"--ray-client-server-port={self.options.client_port}"
        )

    @cached_property
    def _start_worker(self) -> str:
        head = f"{address(self.job, self.options.head, 0)}:{self.options.port}"
        return literal(f"ray start --block --address={shlex.quote(head)}")


def _new_token() -> Object:
    return {"token": b64encode(secrets.token_hex(32).encode()).decode()}
