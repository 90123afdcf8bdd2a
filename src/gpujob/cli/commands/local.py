"""`gpujob local`: a cluster on this machine that stays up."""

import shlex

import click

from gpujob.cli.terminal import say


@click.group("local")
def local() -> None:
    """Keep a Kubernetes cluster running on this machine."""


@local.command()
@click.option(
    "--nodes", type=click.IntRange(min=1), default=1, show_default=True, help="How many nodes."
)
@click.option(
    "--gpus-per-node",
    type=click.IntRange(min=0),
    show_default="the machine's GPUs",
    help="GPUs on each node. Those beyond the real ones are only counted.",
)
def up(nodes: int, gpus_per_node: int | None) -> None:
    """Start the cluster, and return once it is ready.

    Its pods run in the current folder, with the current environment.
    """
    from gpujob.local import up

    cluster = up(nodes, gpus_per_node, say)
    say(f"The local cluster is up. If you have no kubectl, there is {cluster.kubectl}")
    click.echo(f"export KUBECONFIG={shlex.quote(str(cluster.kubeconfig))}")


@local.command()
def down() -> None:
    """Stop the cluster, and delete its jobs and volumes."""
    from gpujob.local import down

    say("The local cluster is down." if down() else "No local cluster is up.")


@local.command()
def kubeconfig() -> None:
    """Print the cluster's kubeconfig."""
    from gpujob.local import find

    cluster = find()
    if cluster is None:
        raise click.ClickException("No local cluster is up. Start one with `gpujob local up`.")
    click.echo(cluster.kubeconfig.read_text(), nl=False)
