"""Installs the controller without Helm."""

import asyncio
import os
import shlex
from collections.abc import Callable
from contextlib import suppress
from typing import get_args

from gpujob.api.job import main_container
from gpujob.api.model import Object
from gpujob.api.validation.plugin_names import BUILT_IN
from gpujob.files import read_mapping
from gpujob.gang import BACKENDS
from gpujob.install import InvalidValues, objects, read_values
from gpujob.install.deployment import deployment
from gpujob.install.stock_image import PYTHON_IMAGE, StockImage, is_stock
from gpujob.install.values import Kind
from gpujob.kube import CRDS, AlreadyExists, Client, Forbidden, NotFound
from gpujob.kube.resources import DEPLOYMENTS
from gpujob.sdk.arguments import checked
from gpujob.sdk.errors import JobError
from gpujob.sdk.rollout import Rollout
from gpujob.sdk.warn import warn

GANGS = ("auto", *BACKENDS)
"""The values of the controller's `gang`."""
KINDS: tuple[str, ...] = get_args(Kind)
"""The kinds of job that a controller can serve."""
PLUGINS = tuple(BUILT_IN)
"""The plugins that every controller has."""

_NAMESPACE = "gpujob-system"
_FIELD_MANAGER = "gpujob-install"
_ESTABLISH_SECONDS = 60

ValuesLayer = Object | str | os.PathLike[str]
"""Some of the chart's values, or a file that has them."""


@checked
def render_install(
    *values: ValuesLayer,
    namespace: str | None = None,
    index_url: str | None = None,
    proxy: str | None = None,
    python_image: str | None = None,
) -> list[Object]:
    """The objects that `Client.install` applies, the namespace first. Raises `InvalidValues`."""
    layers = [v if isinstance(v, dict) else read_mapping(os.fspath(v)) for v in values]
    chosen, namespace = read_values(*layers), namespace or _NAMESPACE
    images = [layer["image"] for layer in layers if "image" in layer]
    stock = None
    if not (images and images[-1]):
        stock = StockImage(python_image or PYTHON_IMAGE, index_url or "", proxy or "")
    elif index_url or proxy or python_image:
        raise InvalidValues(
            "an image needs no index, proxy or Python image; leave out one or other"
        )
    home = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
    return [home, *objects(chosen, namespace, stock)]


async def install(
    client: Client,
    rendered: list[Object],
    on_apply: Callable[[Object], object] | None,
    *,
    wait: bool,
    may_drop_image: bool = False,
) -> None:
    """Apply what `render_install` returned. On a stock image, see that the controller starts."""
    home, *manifests = rendered
    await _check_what_is_lost(client, manifests[-1], may_drop_image=may_drop_image)
    # Whoever may not create namespaces can still install into one of their own.
    with suppress(AlreadyExists, Forbidden):
        await client.create(await client.resource_for("v1", "Namespace"), home)
    for manifest in manifests:
        resource = await client.resource_for(manifest["apiVersion"], manifest["kind"])
        applied = await client.apply(resource, manifest, field_manager=_FIELD_MANAGER, force=True)
        if resource == CRDS:
            await _until_established(client, applied)
        if on_apply:
            on_apply(applied)
    if is_stock(applied):
        rollout = Rollout(client, deployment=applied)
        await rollout.delete_failed_pods()
        await rollout.delete_unused_objects()
        if wait:
            await rollout.wait()


async def _check_what_is_lost(client: Client, new: Object, *, may_drop_image: bool) -> None:
    """Refuse to drop the installed controller's image, and warn of each flag that it loses.

    An upgrade applies only what it is given, so a forgotten flag goes back to its default.
    """
    namespace = new["metadata"]["namespace"]
    try:
        old = await client.get(DEPLOYMENTS, new["metadata"]["name"], namespace=namespace)
    except NotFound:
        return
    if is_stock(new) and not (is_stock(old) or may_drop_image):
        raise JobError(
            f"the controller in {namespace} runs the image {_controller(old)['image']}, and this "
            "would replace it with one that has no image; name the new image with --image, or do "
            f"without one with --python-image {PYTHON_IMAGE}"
        )
    kept = {*_controller(new)["args"], *_controller(deployment(read_values(), namespace))["args"]}
    if lost := [word for word in _controller(old).get("args", ()) if word not in kept]:
        warn(f"the controller in {namespace} ran with {shlex.join(lost)}, and no longer does")


def _controller(manifest: Object) -> Object:
    return main_container(manifest["spec"]["template"])


async def _until_established(client: Client, definition: Object) -> None:
    """Wait until the CRD is served, so that a job can be submitted as soon as `install` returns."""
    name = definition["metadata"]["name"]
    for _ in range(_ESTABLISH_SECONDS * 10):
        conditions = definition.get("status", {}).get("conditions") or ()
        if any(c["type"] == "Established" and c["status"] == "True" for c in conditions):
            return
        await asyncio.sleep(0.1)
        definition = await client.get(CRDS, name)
    raise JobError(f"the cluster does not serve {name}; see `kubectl describe crd`")
