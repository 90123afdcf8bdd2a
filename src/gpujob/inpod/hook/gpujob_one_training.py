"""Keeps a job of several pods from succeeding as several separate trainings.

The `pytorch` plugin cannot see whether a script starts its own ranks, or what a shell script
launches. So the check is made here, when training is about to begin. A process that only prepares
data or evaluates makes no optimizer, and is never refused.
"""
# Every interpreter in the image runs this, so it imports next to nothing.
# ruff: noqa: PTH123

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_EVALUATED = "_gpujob_prepared_for_evaluation"


class TrainsAloneError(BaseException):
    """Raised when the job's pods would not train together.

    It is not an `Exception`, so that no retry loop in the script swallows it.
    """


def watch() -> None:
    """Patch each library once it has been imported. The hook calls this at every import."""
    for module, name in list(_waiting):
        found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        if found and (patch := _waiting.pop((module, name), None)):
            patch(found)


def _patch_optimizer(optimizer: Any) -> None:
    def check(*_: object) -> None:
        if _group_is_within_this_pod():
            _refuse("its process group has no rank in another pod")

    _before(optimizer, "__init__", check)


def _patch_torchrun(registry: Any) -> None:
    def check(_: object, meeting: Any = None, *__: object) -> None:
        # It would wait ten minutes for the other pods, on a port that they cannot know.
        if meeting and meeting.min_nodes > 1 and meeting.endpoint == "localhost:0":
            raise TrainsAloneError(
                "with --standalone the pods cannot meet; run `torchrun` with no flags"
            )

    _before(registry, "create_handler", check)


def _patch_accelerator(accelerator: Any) -> None:
    def check(self: Any, *_: object) -> None:
        if self.num_processes == 1:
            _refuse("Trainer or Accelerate sees only this process")
        elif _group_is_within_this_pod():
            _refuse("its process group has no rank in another pod")

    _before(accelerator, "prepare_optimizer", check)
    _before(accelerator, "backward", check, once=True)
    _wrap_evaluated_models(accelerator)


def _before(owner: Any, name: str, check: Callable[..., None], *, once: bool = False) -> None:
    """Run `check` before a method. With `once`, the method is then put back, to cost nothing."""
    from functools import wraps

    if (method := getattr(owner, name, None)) is None:
        return

    @wraps(method)
    def checked(self: Any, *args: Any, **named: Any) -> Any:
        check(self, *args)
        if once and getattr(owner, name) is checked:
            setattr(owner, name, method)
        return method(self, *args, **named)

    setattr(owner, name, checked)


def _wrap_evaluated_models(accelerator: Any) -> None:
    """Have a model that was first prepared for evaluation prepared again for training.

    Accelerate takes it for ready and gives it no DistributedDataParallel. After `evaluate()` and
    then `train()`, a Trainer's ranks would so share no gradients.
    """
    from functools import wraps

    if (method := getattr(accelerator, "prepare_model", None)) is None:
        return

    @wraps(method)
    def prepare_model(self: Any, model: Any, *args: Any, **named: Any) -> Any:
        state = vars(model)
        is_for_evaluation = named.get("evaluation_mode", args[1:2] == (True,))
        is_data_parallel = getattr(self, "multi_device", False) or (
            self.distributed_type == "MULTI_CPU"
        )
        if is_for_evaluation and is_data_parallel and not state.get("_is_accelerate_prepared"):
            state[_EVALUATED] = True
        elif not is_for_evaluation and state.pop(_EVALUATED, False):
            state.pop("_is_accelerate_prepared", None)
            if "_original_forward" in state:  # Or mixed precision would be applied twice.
                model.forward = state.pop("_original_forward")
            self._models[:] = [other for other in self._models if other is not model]
        return method(self, model, *args, **named)

    accelerator.prepare_model = prepare_model


def _group_is_within_this_pod() -> bool:
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return False
    size: int = distributed.get_world_size()
    # Launchers say how many they started here. A script that starts its own ranks does not.
    meets_here = os.environ.get("MASTER_ADDR") in _LOOPBACK and _number("NODE_RANK") > 0
    return size <= max(_number("LOCAL_WORLD_SIZE"), meets_here * _number("PET_NPROC_PER_NODE"), 1)


def _refuse(evidence: str) -> None:
    pods = _number("PET_NNODES")
    if pods > 1 and not _is_elastic():
        raise TrainsAloneError(
            f"each of the {pods} pods would train alone, since {evidence}; run "
            f"`torchrun {_script()}`, which needs no flags, or set PET_NNODES=1 if that is meant"
        )


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def _script() -> str:
    """The running script or module, without its arguments, which may hold secrets."""
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    if spec:
        return f"-m {spec.name.replace('.__main__', '')}"
    path = sys.argv[0] if sys.argv else ""
    return path if os.path.isfile(path) else "SCRIPT"  # noqa: PTH113


def _is_elastic() -> bool:
    """Whether a launcher above was given a range such as `--nnodes=1:4`, which allows one pod."""
    import re

    pid = os.getppid()
    try:
        while pid:
            with open(f"/proc/{pid}/cmdline", "rb") as command:
                if re.search(rb"--nnodes[=\0 ]1:", command.read()):
                    return True
            with open(f"/proc/{pid}/stat", "rb") as stat:
                pid = int(stat.read().rpartition(b")")[2].split()[1])
    except OSError:
        pass
    return False


_waiting = {
    ("torch.distributed.elastic.rendezvous.api", "RendezvousHandlerRegistry"): _patch_torchrun,
    ("torch.optim.optimizer", "Optimizer"): _patch_optimizer,
    ("accelerate.accelerator", "Accelerator"): _patch_accelerator,
}
