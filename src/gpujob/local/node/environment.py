"""A container's variables: the ones that it declares, over the user's own."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gpujob.inpod.launch import Launch
from gpujob.kube import CONFIG_MAPS, SECRETS
from gpujob.local.gpus import Gpu
from gpujob.local.node import python_layer
from gpujob.local.node.downward import field_value, resource_value
from gpujob.local.node.objects import ContainerSpec, Pod, ValueFrom
from gpujob.local.node.sources import Sources, Unavailable
from gpujob.plugins.launchers import Trainer, whole_number

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Replace each `$(NAME)` that is known. `$$` is one dollar sign."""
    return _REFERENCE.sub(
        lambda match: "$" if match[1] is None else variables.get(match[1], match[0]), text
    )


async def declared_variables(
    container: ContainerSpec,
    pod: Pod,
    address: str,
    sources: Sources,
    rewrite: Callable[[str, str], str],
) -> dict[str, str]:
    """Resolve `envFrom` and `env`. Only these can be named in `$(NAME)`, as on a cluster."""
    variables: dict[str, str] = {}
    for entry in container.env_from:
        for resource, whole in (CONFIG_MAPS, entry.config_map_ref), (SECRETS, entry.secret_ref):
            if whole:
                data = await sources.read(resource, whole.name, optional=whole.optional)
                variables |= {entry.prefix + key: os.fsdecode(data[key]) for key in data}
    for variable in container.env:
        name, source, value = variable.name, variable.value_from, None
        if source is None:
            value = expand(rewrite(name, variable.value), variables)
        elif source.field_ref:
            value = field_value(source.field_ref, pod, address)
        elif source.resource_field_ref:
            value = resource_value(source.resource_field_ref, pod, container.name)
        else:
            value = await _stored_value(source, pod, sources)
        if value is not None:
            variables[name] = rewrite(name, value) if source else value
    return variables


async def _stored_value(source: ValueFrom, pod: Pod, sources: Sources) -> str | None:
    for resource, one in (CONFIG_MAPS, source.config_map_key_ref), (SECRETS, source.secret_key_ref):
        if one:
            data = await sources.read(resource, one.name, optional=one.optional)
            if one.key in data:
                return os.fsdecode(data[one.key])
            if not one.optional:
                where = f"{resource.kind} {pod.namespace}/{one.name}"
                raise Unavailable(f"couldn't find key {one.key} in {where}")
    return None


def image_variables(pod: Pod, layer: Path, pod_network: str) -> dict[str, str]:
    """Return the user's variables, which stand in for the image's, with `layer` activated."""
    variables = python_layer.activated({"PYTHONUNBUFFERED": "1", **os.environ}, layer)
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in variables):
        # gRPC and HTTP clients would send traffic for their peers to the user's proxy.
        exempt = [variables.get("no_proxy") or variables.get("NO_PROXY"), pod_network]
        exempt += [f".{name}" for name in (pod.spec.subdomain, "svc", "cluster.local") if name]
        variables["no_proxy"] = variables["NO_PROXY"] = ",".join(filter(None, exempt))
    return variables


def with_launch(variables: Mapping[str, str], **changes: Any) -> dict[str, str]:
    """Return the variables with these fields of the bootstrap's launch changed."""
    rest = dict(variables)
    launch = Launch.take_from(rest)
    return rest | launch._replace(**changes).variables()


def train_on_cpus(
    gpus: Sequence[Gpu], declared: Mapping[str, str], command: list[str]
) -> tuple[list[str], dict[str, str]]:
    """Return the command and further variables for a PyTorch rank whose GPUs are only counted.

    The plugin wired it for GPUs. Finding none, Accelerate would train in each pod alone.
    """
    pods = whole_number(declared.get("WORLD_SIZE"))
    if not gpus or any(gpus) or not pods or "PET_NPROC_PER_NODE" not in declared:
        return command, {}
    trainer = Trainer(command, pods, gpus=0, own_processes=declared["PET_NPROC_PER_NODE"])
    return trainer.wired_command, {name: str(value) for name, value in trainer.variables.items()}


def gpu_variables(gpus: Sequence[Gpu], declared: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that show a container only its own GPUs.

    On a cluster it numbers those from 0, so its own CUDA_VISIBLE_DEVICES chooses among them.
    """
    visible = [gpu for gpu in gpus if gpu is not None]
    if (choice := declared.get("CUDA_VISIBLE_DEVICES")) is not None:
        own = {str(position): gpu for position, gpu in enumerate(visible)}
        visible = [own[entry] for entry in map(str.strip, choice.split(",")) if entry in own]
    # The order in which nvidia-smi numbers them.
    return {"CUDA_VISIBLE_DEVICES": ",".join(visible), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
