"""Gives a launcher the files and variables that Kubeflow's MPI Operator would.

Unlike `mpi` it knows no port: images that were built for that operator configure their own.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Literal

from msgspec import Meta

from gpujob.api.draft import PodDraft, SideObject
from gpujob.plugins.built_in import BuiltIn
from gpujob.plugins.edits import fits_config_map, set_env, volume_name
from gpujob.plugins.hosts import addresses, shared_address
from gpujob.plugins.options import Options, TaskName
from gpujob.plugins.ssh import WAIT_FOR_WORKERS

_FOLDER = "/etc/mpi"
_HOSTFILE = f"{_FOLDER}/hostfile"
_PATIENT = "-o ConnectionAttempts=10"


class MpiJobOptions(Options, frozen=True):
    launcher: TaskName = "launcher"
    worker: TaskName = "worker"
    slots: Annotated[int, Meta(ge=1, le=2**31 - 1)] = 1
    implementation: Literal["OpenMPI", "Intel", "MPICH"] = "OpenMPI"
    launcher_as_worker: bool = False


class MpiJob(BuiltIn):
    options: MpiJobOptions
    stage = 2

    def implies(self) -> dict[str, list[str]]:
        return {"svc": ["--publish-not-ready-addresses"], "ssh": ["--ssh-port=0", WAIT_FOR_WORKERS]}

    def problems(self) -> Iterator[str]:
        if self.options.launcher not in self.job.tasks:
            yield "mpirun needs a task named launcher, or one named with --launcher"
        if self.options.worker in self.job.tasks:
            yield from shared_address(self.job, self.options.worker)
        if not fits_config_map(self._files):
            yield "the hostfile passes a ConfigMap's limit of 1 MiB; use fewer workers"

    def edit(self, pod: PodDraft) -> None:
        if pod.task.name == self.options.worker:
            set_env(pod.containers, {"K_MPI_JOB_ROLE": "worker"})
        elif pod.task.name == self.options.launcher:
            source = {"name": self._config_map, "defaultMode": 0o555}
            volume = {"name": volume_name(self.job, "mpijob"), "configMap": source}
            pod.add_volume(volume, {"mountPath": _FOLDER}, pod.containers)
            set_env(pod.containers, self._variables, override=False)

    def objects(self) -> Iterator[SideObject]:
        yield SideObject.config_map(self._config_map, self._files)

    @property
    def _config_map(self) -> str:
        return f"{self.job.name}-config"

    @cached_property
    def _files(self) -> dict[str, str]:
        options = self.options
        tasks = [options.launcher] * options.launcher_as_worker + [options.worker]
        hosts = [h for task in tasks if task in self.job.tasks for h in addresses(self.job, task)]
        separator = " slots=" if options.implementation == "OpenMPI" else ":"
        return {
            "hostfile": "".join(f"{host}{separator}{options.slots}\n" for host in hosts),
            "discover_hosts.sh": "".join(["#!/bin/sh\n", *(f"echo {host}\n" for host in hosts)]),
        }

    @cached_property
    def _variables(self) -> dict[str, str]:
        options, slots = self.options, str(self.options.slots)
        variables = {
            "OpenMPI": {
                "OMPI_MCA_orte_default_hostfile": _HOSTFILE,
                "PRTE_MCA_prte_default_hostfile": _HOSTFILE,  # For Open MPI 5.
                "OMPI_MCA_orte_keep_fqdn_hostnames": "true",
                "OMPI_MCA_orte_set_default_slots": slots,
                "OMPI_MCA_plm_rsh_args": _PATIENT,
            },
            "Intel": {
                "I_MPI_HYDRA_HOST_FILE": _HOSTFILE,
                "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS": _PATIENT,
                "I_MPI_PERHOST": slots,
            },
            "MPICH": {"HYDRA_HOST_FILE": _HOSTFILE, "HYDRA_LAUNCH_EXTRA_ARGS": _PATIENT},
        }[options.implementation]
        return {"K_MPI_JOB_ROLE": "launcher", **variables}
