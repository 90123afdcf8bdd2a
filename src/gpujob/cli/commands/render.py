"""`gpujob render`."""

import click

import gpujob
from gpujob.cli.parsing.options import (
    Registered,
    files_option,
    given,
    namespace_option,
    output_option,
)
from gpujob.cli.printing.output import print_objects
from gpujob.cli.session import read_files


@click.command()
@files_option()
@namespace_option
@output_option("yaml")
@click.option(
    "--gang",
    type=Registered("GANGS"),
    default="none",
    show_default=True,
    help="The scheduler to render groups for. With auto, the one that a job names.",
)
def render(files: tuple[str, ...], output: str, gang: str) -> None:
    """Print every object that jobs would produce.

    Generated data, such as SSH keys, is left out. A generated name ends in xxxxx.
    """
    rendered = [
        gpujob.render(j, gang=gang, namespace=given("namespace")) for j in read_files(files)
    ]
    print_objects((item for objects in rendered for item in objects), output)
