"""What PyTorch's launchers and training libraries need beyond `RANK` and `WORLD_SIZE`.

`torchrun` reads `PET_` variables. So does `accelerate launch` with several GPUs, as it calls
torchrun; with fewer it starts one process, which inherits what plain `python` would.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from gpujob.plugins.commands import SCRIPT, LauncherCall, launcher_calls

# `accelerate launch` refuses --cpu beside most of these, and a file may hold any of them.
_CHOICES_OF_HARDWARE = ("cpu", "multi_gpu", "tpu", "use_deepspeed", "use_fsdp", "config_file")


@dataclass(frozen=True)
class Trainer:
    """One container of a task that has ranks."""

    command: Sequence[str]
    pods: int
    gpus: int | None
    """None if it may have some that cannot be counted."""
    own_processes: str | None
    """The user's `PET_NPROC_PER_NODE`, which may be a word such as `gpu`."""
    claims_some_gpus: bool = False
    """Whether its claims bring a number of GPUs that is not known. torchrun then counts them."""

    @cached_property
    def processes(self) -> str:
        return self.own_processes or ("gpu" if self.claims_some_gpus else str(self.gpus or 1))

    @cached_property
    def variables(self) -> dict[str, str | int]:
        """The variables for launchers and libraries that are the same in every pod."""
        found: dict[str, str | int] = {"PET_NPROC_PER_NODE": self.processes}
        if self.gpus == 0:
            found["ACCELERATE_USE_CPU"] = "true"  # Or it joins the group, and still trains alone.
        if self.pods > 1:
            found |= {"PL_TRAINER_NUM_NODES": self.pods, "LT_NUM_NODES": self.pods}
            if self.processes == "1":  # With more, LOCAL_RANK would stop Lightning starting them.
                found |= {"LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
        # Lightning's default is every GPU that it sees, or one process on CPUs.
        differs = self.pods > 1 if self.gpus is None else self.processes != str(self.gpus or 1)
        if differs and self.processes.isdecimal():
            found["PL_TRAINER_DEVICES"] = self.processes
        return found

    @cached_property
    def wired_command(self) -> list[str]:
        """The command, with `--cpu` for an `accelerate launch`, which ignores our variable."""
        command = list(self.command)
        if self.gpus == 0 and self.pods > 1:
            for call in reversed(self._launcher_calls):
                chosen = any(call.flag(name) is not None for name in _CHOICES_OF_HARDWARE)
                if call.launcher == "accelerate launch" and not chosen:
                    command = call.with_flag(command, "--cpu")
        return command

    def warnings(self) -> Iterator[str]:
        # Beside a launcher, plain Python is taken to prepare for it.
        proper = [call for call in self._launcher_calls if call.launcher != "python"]
        for call in proper or self._launcher_calls[-1:]:
            match call.launcher:
                case "python":
                    yield from self._python(call)
                case "torchrun":
                    yield from self._torchrun(call)
                case "accelerate launch":
                    yield from self._accelerate(call)
                case "deepspeed":
                    yield from self._deepspeed(call)
        if self.gpus == 0 and self.pods > 1 and any(x.launcher == SCRIPT for x in proper):
            yield (
                "gpujob cannot see into a shell script; if it calls `accelerate launch`, write "
                "`accelerate launch --cpu`, or training on these CPU pods will be refused"
            )
        is_told = self.own_processes or self.claims_some_gpus
        if self.gpus is None and self._launcher_calls and not is_told:
            yield (
                "gpujob cannot count its GPUs, and starts one process in each pod; set "
                "PET_NPROC_PER_NODE to their number, or ACCELERATE_USE_CPU=true if it has none"
            )

    @cached_property
    def _launcher_calls(self) -> list[LauncherCall]:
        return launcher_calls(self.command)

    def _python(self, call: LauncherCall) -> Iterator[str]:
        # A claim that has not been read may well be for one GPU.
        if self.processes != "1" and self.gpus != 0 and not self.claims_some_gpus:
            alone = ", and Trainer or Accelerate will be refused" * (self.pods > 1)
            yield (
                f"`python` starts one process for {self.gpus or 'all'} GPUs; unless the script "
                f"starts more, as Lightning does, GPUs may idle{alone}; "
                f"run `torchrun {call.target}`"
            )

    def _torchrun(self, call: LauncherCall) -> Iterator[str]:
        remedy = f"run `torchrun {call.target}`, which needs no flags"
        if self.pods > 1 and (call.flag("standalone") is not None or call.flag("nnodes") == "1"):
            yield f"with --standalone or --nnodes=1 the pods do not train together; {remedy}"
        count = whole_number(call.flag("nproc_per_node"))
        if count and count < (self.gpus or 0) and not self.own_processes:
            yield f"--nproc-per-node={count} may leave some of {self.gpus} GPUs idle; {remedy}"

    def _accelerate(self, call: LauncherCall) -> Iterator[str]:
        has_file = call.flag("config_file") is not None
        is_placed = call.flag("machine_rank") is not None
        each = whole_number(self.processes)
        count = whole_number(call.flag("num_processes"))
        if self.pods > 1 and has_file and self.gpus == 0 and call.flag("cpu") is None:
            fault = "unless its config file has use_cpu, each pod without GPUs trains alone"
        elif is_placed:
            return
        elif self.pods > 1 and (has_file or call.flag("num_machines") not in (None, "1")):
            fault = "a config file or --num_machines can give every pod the same rank"
        elif count and each and count != each and (self.pods > 1 or count < each):
            fault = f"--num_processes={count} applies to each pod, which should run {each}"
        else:
            return
        flags = ["--cpu"] * (self.gpus == 0)
        if each:
            flags.append(f"--num_processes={each * self.pods}")
        if self.pods > 1:
            flags += [
                f"--num_machines={self.pods} --machine_rank=$(NODE_RANK)",
                "--main_process_ip=$(MASTER_ADDR) --main_process_port=$(MASTER_PORT)",
            ]
            if self.gpus != 0 and (has_file or call.flag("use_deepspeed") is not None):
                flags.append("--deepspeed_multinode_launcher=standard")
        yield f"{fault}; give `accelerate launch` the flags `{' '.join(flags)}`"

    def _deepspeed(self, call: LauncherCall) -> Iterator[str]:
        if self.pods > 1 and call.flag("hostfile") is None and "-H" not in call.arguments:
            yield (
                "without a hostfile `deepspeed` trains in each pod alone; "
                f"run `torchrun {call.target}`, under which DeepSpeed finds every rank"
            )


def whole_number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 10 else None
