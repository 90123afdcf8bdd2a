"""Starts a Ray cluster, and puts its head behind a Service."""

import secrets
import shlex
from base64 import b64encode
from collections.abc import Iterator
from functools import cached_property

from gpujob.api.draft import PodDraft, SideObject, literal
from gpujob.api.model import Object
from gpujob.api.names import JOB_LABEL, MAX_NAME_LENGTH, TASK_LABEL
from gpujob.api.validation.document import suggestion
from gpujob.plugins.built_in import Framework
from gpujob.plugins.commands import SCRIPT, command_of, launcher_calls
from gpujob.plugins.edits import add_env, add_port, set_env
from gpujob.plugins.hosts import address, template_spec
from gpujob.plugins.options import Options, Port, TaskName
from gpujob.plugins.svc import rendezvous_on

_SERVICE_SUFFIX = "-head-svc"
_TOKEN = "RAY_AUTH_TOKEN"
_AUTH_MODE = "RAY_AUTH_MODE"


class RayOptions(Options, frozen=True, rename="camel"):
    head: TaskName = "head"
    head_container: str = "head"
    worker: TaskName = "worker"
    worker_container: str = "worker"
    port: Port = 6379
    dashboard_port: Port = 8265
    client_port: Port = 10001


class Ray(Framework):
    options: RayOptions

    def implies(self) -> dict[str, list[str]]:
        # The dashboard and client ports run code on request, so only the user opens them.
        return {"svc": [*rendezvous_on(self.options.port), "--host-lists=auto"]}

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

    def warnings(self) -> Iterator[str]:
        yield from super().warnings()
        for task in self._containers:
            container = self._container(task, template_spec(self.job, task))
            if container.get("args") and not container.get("command"):
                yield (
                    f"`ray start` replaces the image's entrypoint in task {task}, so its args are "
                    "not used; write the whole command in `command`"
                )
            elif _launchers(container) & {SCRIPT, "ray start"} == {SCRIPT}:
                yield (
                    f"task {task} runs a shell script, which must start Ray itself: "
                    f"`{self._start(task, '--block')}`"
                )

    def edit(self, pod: PodDraft) -> None:
        super().edit(pod)
        if not self._is_set_anywhere(_AUTH_MODE):  # Some releases ask for no token without it.
            set_env(pod.containers, {_AUTH_MODE: "token"})
        if self._needs_token:  # In every task, since a driver needs it too.
            source = {"secretKeyRef": {"name": self._secret, "key": "token"}}
            add_env(pod.containers, [{"name": _TOKEN, "valueFrom": source}])
        if pod.task.name not in self._containers:
            return
        task = pod.task.name
        container = self._container(task, pod.spec)
        if not (own := container.get("command")):
            container["command"] = ["sh", "-c", self._start(task, "--block")]
        elif _launchers(container).isdisjoint({SCRIPT, "ray start"}):
            # The user's words are arguments, so that the shell never reads them as code.
            container["command"] = ["sh", "-c", f'{self._start(task)} && exec "$@"', "sh", *own]
        if task == self.options.head:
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
        """Whether the plugin must make the token that all nodes share. The user may bring one."""
        return not self._is_set_anywhere(_TOKEN, f"{_TOKEN}_PATH")

    def _is_set_anywhere(self, *names: str) -> bool:
        return any(
            variable["name"] in names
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

    def _container(self, task: str, pod_spec: Object) -> Object:
        _, name = self._containers[task]
        containers: list[Object] = pod_spec["containers"]
        return next(c for c in containers if c["name"] == name)

    def _start(self, task: str, *flags: str) -> str:
        options = self.options
        if task == options.head:
            words = [
                "--head",
                *flags,
                "--dashboard-host=0.0.0.0",
                f"--port={options.port}",
                f"--dashboard-port={options.dashboard_port}",
                f"--ray-client-server-port={options.client_port}",
            ]
        else:
            words = [*flags, f"--address={address(self.job, options.head, 0)}:{options.port}"]
        return literal(shlex.join(["ray", "start", *words]))


def _launchers(container: Object) -> set[str]:
    return {call.launcher for call in launcher_calls(command_of(container))}


def _new_token() -> Object:
    return {"token": b64encode(secrets.token_hex(32).encode()).decode()}
