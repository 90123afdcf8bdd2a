"""`gpujob install`."""

from collections.abc import Sequence
from typing import IO, TYPE_CHECKING, Any

import click

from gpujob.cli.controller_options import GANG_HELP, KINDS_HELP, parse_kinds
from gpujob.cli.options import GANG_BACK_ENDS, connection_options, given, output_option

if TYPE_CHECKING:
    from gpujob.kube import Client

_INSTALL_NAMESPACE = "gpujob-system"
_INSTALLER = "gpujob-install"
_ESTABLISH_SECONDS = 60


@click.command()
@click.option("--image", help="The controller's image. None is published, so build one.")
@click.option("--replicas", type=click.IntRange(0), help="One leads and the rest stand by.")
@click.option("--kinds", callback=parse_kinds, help=KINDS_HELP)
@click.option("--gang", type=GANG_BACK_ENDS, help=GANG_HELP)
@click.option("--watch-namespace", "watchNamespace", help="Serve only this namespace.")
@click.option("--crd/--no-crd", default=None, help="Include the CRD and the users' roles.")
@click.option(
    "-f",
    "--values",
    "files",
    type=click.File("rb"),
    multiple=True,
    help="A file of the Helm chart's values, which the flags override. May repeat.",
)
@click.option("--dry-run", is_flag=True, help="Print the objects and apply nothing, as -o does.")
@output_option()
@connection_options
def install(files: Sequence[IO[bytes]], dry_run: bool, output: str | None, **flags: Any) -> None:
    """Install or upgrade the controller on a cluster, without Helm.

    It goes into the namespace gpujob-system, unless -n names another.
    """
    import asyncio

    from gpujob.cli.output import print_objects
    from gpujob.install import InvalidValues, Values, objects, read_values

    chosen = {name: value for name, value in flags.items() if value is not None}
    try:
        values = read_values(*map(_read_mapping, files), chosen)
    except InvalidValues as error:
        raise click.ClickException(f"invalid values: {error}") from error
    namespace = given("namespace") or _INSTALL_NAMESPACE
    home = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
    if dry_run or output:
        print_objects([home, *objects(values, namespace)], output or "yaml")
        return
    asyncio.run(_apply(home, list(objects(values, namespace))))
    if values.replicas and values.image == Values().image:
        click.echo(
            f"No image is published: the nodes need {values.image}, or use --image.", err=True
        )


def _read_mapping(file: IO[bytes]) -> dict[str, Any]:
    import yaml

    try:
        document = yaml.safe_load(file) or {}
    except yaml.YAMLError as error:
        raise click.ClickException(f"{file.name} is not YAML: {error}") from error
    if not isinstance(document, dict):
        raise click.ClickException(f"{file.name} does not hold a mapping of values")
    return document


async def _apply(home: dict[str, Any], objects: list[dict[str, Any]]) -> None:
    from contextlib import suppress

    from gpujob.kube import CRDS, AlreadyExists, Forbidden, connect

    async with connect(kubeconfig=given("kubeconfig"), context=given("context")) as client:
        # Whoever may not create namespaces can still install into one of their own.
        with suppress(AlreadyExists, Forbidden):
            await client.create(await client.resource_for("v1", "Namespace"), home)
        for manifest in objects:
            resource = await client.resource_for(manifest["apiVersion"], manifest["kind"])
            applied = await client.apply(resource, manifest, field_manager=_INSTALLER, force=True)
            if resource == CRDS:
                await _until_established(client, applied)
            click.echo(f"{resource.kind.lower()}/{manifest['metadata']['name']} applied")


async def _until_established(client: "Client", definition: dict[str, Any]) -> None:
    """So that a job can be submitted as soon as the command returns."""
    import asyncio

    from gpujob.kube import CRDS

    name = definition["metadata"]["name"]
    for _ in range(_ESTABLISH_SECONDS * 10):
        conditions = definition.get("status", {}).get("conditions") or ()
        if any(c["type"] == "Established" and c["status"] == "True" for c in conditions):
            return
        await asyncio.sleep(0.1)
        definition = await client.get(CRDS, name)
    raise click.ClickException(f"the cluster does not serve {name}; see `kubectl describe crd`")
