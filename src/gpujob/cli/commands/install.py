"""`gpujob install`."""

from collections.abc import Sequence
from typing import IO, Any

import click

import gpujob
from gpujob.cli.options import connection_options, given, output_option, serving_options
from gpujob.cli.output import print_objects
from gpujob.cli.session import with_client
from gpujob.cli.terminal import showing_warnings


@click.command()
@click.option("--image", help="The controller's image. None is published, so build one.")
@click.option("--replicas", type=click.IntRange(0), help="One leads and the rest stand by.")
@serving_options(kinds=None, gang=None)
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
    chosen = {name: value for name, value in flags.items() if value is not None}
    values, namespace = [*map(_read_mapping, files), chosen], given("namespace")
    try:  # Before connecting, so that a mistake is reported with no cluster too.
        objects = gpujob.render_install(*values, namespace=namespace)
    except gpujob.InvalidValues as error:
        raise click.ClickException(f"invalid values: {error}") from error
    if dry_run or output:
        print_objects(objects, output or "yaml")
        return
    with showing_warnings():
        with_client(lambda client: client.install(*values, namespace=namespace, on_apply=_report))


def _report(applied: dict[str, Any]) -> None:
    click.echo(f"{applied['kind'].lower()}/{applied['metadata']['name']} applied")


def _read_mapping(file: IO[bytes]) -> dict[str, Any]:
    import yaml

    try:
        document = yaml.safe_load(file) or {}
    except yaml.YAMLError as error:
        raise click.ClickException(f"{file.name} is not YAML: {error}") from error
    if not isinstance(document, dict):
        raise click.ClickException(f"{file.name} does not hold a mapping of values")
    return document
