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
@click.option("--image", help="The controller's image, as is best in production.")
@click.option("--index-url", metavar="URL", help="With no image: the package index for its pod.")
@click.option("--proxy", metavar="URL", help="With no image: the pod's proxy to that index.")
@click.option("--python-image", metavar="IMAGE", help="With no image: another stock Python image.")
@click.option(
    "--wait/--no-wait", default=True, help="With no image: wait until it is ready.  [default: wait]"
)
@click.option("--replicas", type=click.IntRange(0), help="One leads and the rest stand by.")
@serving_options(kinds=None, gang=None)
@click.option(
    "--destination",
    "destinations",
    metavar="NAME=URL",
    multiple=True,
    help="A webhook that jobs may name with --notify. May repeat.",
)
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
    destinations: Sequence[str],
    index_url: str | None,
    proxy: str | None,
    python_image: str | None,
    wait: bool,
    dry_run: bool,
    output: str | None,
    **flags: Any,
) -> None:
    """Install or upgrade the controller on a cluster, without Helm.

    It goes into the namespace gpujob-system, unless -n names another. With no --image, this very
    gpujob is sent to a pod of python:3.11-slim, which installs its dependencies from an index.
    """
    chosen = {name: value for name, value in flags.items() if value is not None}
    if gpu_resources:
        chosen["gpuResources"] = list(gpu_resources)
    if destinations:
        chosen["destinations"] = dict(text.partition("=")[::2] for text in destinations)
    options = {"index_url": index_url, "proxy": proxy, "python_image": python_image}
    options["namespace"] = given("namespace")

    def report(applied: dict[str, Any]) -> None:
        click.echo(f"{applied['kind'].lower()}/{applied['metadata']['name']} applied")
        pod = applied.get("spec", {}).get("template", {}).get("spec", {})
        if wait and "initContainers" in pod:
            click.echo("Waiting for the controller to install its dependencies...", err=True)

    try:
        if dry_run or output:
            print_objects(gpujob.render_install(*files, chosen, **options), output or "yaml")
            return
        with showing_warnings():
            with_client(lambda c: c.install(*files, chosen, on_apply=report, wait=wait, **options))
    except gpujob.InvalidValues as error:
        raise click.ClickException(f"invalid values: {error}") from error
