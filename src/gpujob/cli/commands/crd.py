"""`gpujob crd`."""

import click

import gpujob
from gpujob.cli.printing.output import print_objects


@click.command()
def crd() -> None:
    """Print the CustomResourceDefinition, for `kubectl apply -f -`."""
    print_objects([gpujob.crd()], "yaml")
