"""`gpujob install`."""

from collections.abc import Sequence
from typing import Any

import click

import gpujob
from gpujob.cli.parsing.options import connection_options, given, output_option, serving_options
from gpujob.cli.printing.output import print_objects
from gpujob.cli.printing.terminal import showing_warnings
from gpujob.cli.session import with_client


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
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
    multiple=True,
    help="A file of the Helm chart's values, which the flags override. May repeat.",
)
@click.option("--dry-run", is_flag=True, help="Print the objects and apply nothing, as -o does.")
@output_option()
@connection_options
def install(
    files: Sequence[str],
    gpu_resources: Sequence[str],
    dry_run: bool,
    output: str | None,
    **flags: Any,
) -> None:
    """Install or upgrade the controller on a cluster, without Helm.

    It goes into the namespace gpujob-system, unless -n names another.
    """
    chosen = {name: value for name, value in flags.items() if value is not None}
    if gpu_resources:
        chosen["gpuResources"] = list(gpu_resources)
    namespace = given("namespace")
    try:
        if dry_run or output:
            print_objects(
                gpujob.render_install(*files, chosen, namespace=namespace), output or "yaml"
            )
            return
        with showing_warnings():
            with_client(lambda c: c.install(*files, chosen, namespace=namespace, on_apply=_report))
    except gpujob.InvalidValues as error:
        raise click.ClickException(f"invalid values: {error}") from error


def _report(applied: dict[str, Any]) -> None:
    click.echo(f"{applied['kind'].lower()}/{applied['metadata']['name']} applied")
