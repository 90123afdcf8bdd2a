"""Lets `mpirun` in the master find the workers and their slots, with no flags."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated

from msgspec import Meta

from gpujob.api.draft import PodDraft, SideObject
from gpujob.api.model import Object
from gpujob.api.validation.document import suggestion
from gpujob.plugins.built_in import Framework
from gpujob.plugins.commands import command_of, launcher_calls
from gpujob.plugins.edits import add_port, fits_config_map, fits_variable, set_env, volume_name
from gpujob.plugins.hosts import addresses, template_spec
from gpujob.plugins.options import Options, Port, TaskName
from gpujob.plugins.ssh import WAIT_FOR_WORKERS
from gpujob.plugins.ssh_files import COPIER
from gpujob.plugins.svc import rendezvous_on

_FOLDER = "/etc/mpi"
_SSH_PORT = 22
_OPEN_MPI = {
    # Open MPI 4 reads the first, and 5 the second.
    "OMPI_MCA_orte_default_hostfile": f"{_FOLDER}/hostfile",
    "PRTE_MCA_prte_default_hostfile": f"{_FOLDER}/hostfile",
    # Otherwise 4 cuts <pod>.<job> down to <pod>, which only our ssh config resolves. The like
    # setting for 5 is left off: with it, mpirun takes its own address for a remote host's.
    "OMPI_MCA_orte_keep_fqdn_hostnames": "true",
    # The keys are root's by default, and mpirun asks root twice.
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


class MpiOptions(Options, frozen=True):
    master: TaskName = "master"
    worker: TaskName = "worker"
    port: Port = _SSH_PORT
    slots: Annotated[int, Meta(ge=0, le=2**31 - 1)] = 0
    """Processes on each worker. Zero means one for each GPU, or one if there are none."""


class Mpi(Framework):
    options: MpiOptions

    def implies(self) -> dict[str, list[str]]:
        port = self.options.port
        return {"svc": rendezvous_on(port), "ssh": [f"--ssh-port={port}", WAIT_FOR_WORKERS]}

    def problems(self) -> Iterator[str]:
        if (master := self.options.master) not in self.job.tasks:
            hint = suggestion(master, self.job.tasks.keys() - {self.options.worker})
            yield f"mpirun needs a task named {master}, or one named with --master{hint}"
        if self._has_workers and not fits_config_map(self._data):
            yield (
                f"the hostfile of {len(self._workers)} workers passes a ConfigMap's limit of "
                "1 MiB; shorten the names of the job and the task, or use fewer pods"
            )

    def warnings(self) -> Iterator[str]:
        yield from super().warnings()
        if not self._has_workers:
            return
        master, worker = (
            template_spec(self.job, task)["containers"]
            for task in (self.options.master, self.options.worker)
        )
        on_host = template_spec(self.job, self.options.worker).get("hostNetwork")
        if on_host and self.options.port == _SSH_PORT:
            yield (
                f"on the host's network, port {_SSH_PORT} is likely the node's own sshd; "
                "choose another with --port, and start the workers' sshd on it"
            )
        passed = set(re.findall(r"-x\s+(\w+)", " ".join(w for c in master for w in command_of(c))))
        for container in worker:
            lost = [e["name"] for e in container.get("env", ()) if e["name"] not in passed]
            if lost and _runs_sshd(container):
                yield (
                    f"ranks start from an ssh login, without the workers' variables such as "
                    f"{lost[0]}; set each in the master and run `mpirun -x {lost[0]}`"
                )

    def servers(self) -> list[str]:
        master, worker = self.options.master, self.options.worker
        is_driven = self._has_workers and master != worker and self.job.tasks[master].replicas
        return [worker] if is_driven else []

    def edit(self, pod: PodDraft) -> None:
        super().edit(pod)
        listens = pod.task.name == self.options.worker or any(map(_runs_sshd, pod.containers))
        own = [container for container in pod.all_containers if container["name"] != COPIER]
        add_port(pod, own, "mpijob-port", self.options.port, listens=listens)
        if pod.task.name != self.options.master or not self._has_workers:
            return
        volume = {"name": volume_name(self.job, "mpi"), "configMap": {"name": self._config_map}}
        pod.add_volume(volume, {"mountPath": _FOLDER}, pod.all_containers)
        set_env(pod.all_containers, _OPEN_MPI, override=False)
        set_env(pod.all_containers, self._host_variable)

    def objects(self) -> Iterator[SideObject]:
        if self._has_workers:
            yield SideObject.config_map(self._config_map, self._data)

    @property
    def _config_map(self) -> str:
        return f"{self.job.name}-mpi"

    @property
    def _has_workers(self) -> bool:
        return self.options.worker in self.job.tasks

    @cached_property
    def _workers(self) -> list[str]:
        return addresses(self.job, self.options.worker)

    @cached_property
    def _host_variable(self) -> dict[str, str]:
        hosts = ",".join(self._workers)
        return {"MPI_HOST": hosts} if fits_variable("MPI_HOST", hosts) else {}

    @cached_property
    def _data(self) -> dict[str, str]:
        slots = self.options.slots or self.job.gpus_per_pod[self.options.worker] or 1
        return {"hostfile": "".join(f"{host} slots={slots}\n" for host in self._workers)}


def _runs_sshd(container: Object) -> bool:
    return any(call.launcher == "sshd" for call in launcher_calls(command_of(container)))
