"""`gpujob render`."""

from typing import TYPE_CHECKING

import click

from gpujob.cli.options import GANG_BACK_ENDS, files_option, given, namespace_option, output_option
from gpujob.cli.output import print_objects
from gpujob.cli.reading import read_loaded

if TYPE_CHECKING:
    from gpujob.api.resource import GpuJob


@click.command()
@files_option()
@namespace_option
@output_option("yaml")
@click.option(
    "--gang",
    type=GANG_BACK_ENDS,
    default="none",
    show_default=True,
    help="The scheduler to render groups for. With auto, the one that a job names.",
)
def render(files: tuple[str, ...], output: str, gang: str) -> None:
    """Print every object that jobs would produce.

    Generated data, such as SSH keys, is left out. A generated name ends in xxxxx.
    """
    from gpujob.manifests import JobManifests

    jobs = [_as_stored(loaded.job, given("namespace")) for loaded in read_loaded(files)]
    print_objects((item for job in jobs for item in JobManifests(job).render(gang)), output)


def _as_stored(job: "GpuJob", namespace: str | None) -> "GpuJob":
    from msgspec.structs import replace

    from gpujob.api.metadata import with_example_name

    job = with_example_name(job)
    if namespace and job.namespace not in ("", namespace):
        raise click.ClickException(
            f"{job.name} is in the namespace {job.namespace}, but -n says {namespace}"
        )
    return replace(job, metadata=replace(job.metadata, namespace=namespace or job.namespace))
