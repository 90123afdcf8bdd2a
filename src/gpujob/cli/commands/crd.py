"""`gpujob crd`."""

import click


@click.command()
def crd() -> None:
    """Print the CustomResourceDefinition, for `kubectl apply -f -`."""
    from gpujob.api.crd import crd as definition
    from gpujob.cli.output import print_objects

    print_objects([definition()], "yaml")
