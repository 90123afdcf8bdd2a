"""A plugin that gives every pod of a job the same NCCL settings."""

from collections.abc import Iterator
from typing import Literal

from gpujob.plugins import Options, Plugin, PodDraft, set_env


class NcclOptions(Options, frozen=True):
    debug: Literal["VERSION", "WARN", "INFO", "TRACE"] = "WARN"
    socket_interface: str = "eth0"


class Nccl(Plugin):
    options: NcclOptions

    def problems(self) -> Iterator[str]:
        if not self.job.gpus:
            yield "NCCL needs GPUs, and the job asks for none"

    def edit(self, pod: PodDraft) -> None:
        settings = {
            "NCCL_DEBUG": self.options.debug,
            "NCCL_SOCKET_IFNAME": self.options.socket_interface,
        }
        set_env(pod.containers, settings, override=False)
