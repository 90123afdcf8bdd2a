"""`gpujob local`: a cluster on this machine that stays up."""

import shlex
import sys

import click

from gpujob.cli.parsing.options import given
from gpujob.cli.printing.terminal import say

_NONE = "No local cluster is up. Start one with `gpujob local up`."


@click.group("local")
def local() -> None:
    """Keep a Kubernetes cluster running on this machine."""


@local.command()
@click.option("--nodes", type=click.IntRange(min=1), help="How many nodes.  [default: 1]")
@click.option(
    "--gpus-per-node",
    type=click.IntRange(min=0),
    show_default="the machine's GPUs",
    help="GPUs on each node. Those beyond the real ones are only counted.",
)
def up(nodes: int | None, gpus_per_node: int | None) -> None:
    """Start the cluster, and return once it is ready.

    Its pods get the current environment. A cluster that has stopped, as in a reboot, goes on with
    its jobs, and a new one has the claims that earlier ones left.
    """
    from gpujob.local import up

    cluster = up(nodes, gpus_per_node, say)
    say(f"The local cluster is up. If you have no kubectl, there is {cluster.kubectl}")
    click.echo(f"export KUBECONFIG={shlex.quote(str(cluster.kubeconfig))}")


@local.command()
@click.option("--purge", is_flag=True, help="Also delete the files of every local claim.")
def down(purge: bool) -> None:
    """Stop the cluster, and delete its jobs and logs.

    Running pods get their grace period to save. The files of claims stay, for the next `up`.
    """
    from gpujob.local import claims_folder, down, status

    claims, was_recorded = claims_folder(), status() is not None
    was_up = down(purge=purge, notify=say)
    say("The local cluster is down." if was_up or was_recorded else "No local cluster is up.")
    if purge:
        say("The claims' files are deleted.")
    elif any(claims.glob("*/[!.]*/*")):
        say(f"The claims' files stay in {claims}. `gpujob local down --purge` deletes them.")


@local.command()
def status() -> None:
    """Say whether the cluster is up, or why it stopped. It exits with 1 unless it is up."""
    from gpujob.local import status

    cluster = status()
    if cluster and cluster.is_up and cluster.is_named_by(given("kubeconfig"), given("context")):
        click.echo("A local cluster is up, and commands here use it.")
    else:
        click.echo(cluster.summary if cluster else _NONE)
    if cluster and cluster.is_up:
        click.echo(cluster.kind)
    sys.exit(0 if cluster and cluster.is_up else 1)


@local.command()
def kubeconfig() -> None:
    """Print the cluster's kubeconfig."""
    from gpujob.local import status

    if not ((cluster := status()) and cluster.is_up):
        raise click.ClickException(cluster.summary if cluster else _NONE)
    click.echo(cluster.kubeconfig.read_text(), nl=False)


@local.command()
@click.argument("node")
def disconnect(node: str) -> None:
    """Cut a node off, to rehearse its loss.

    NODE, such as local-1, no longer reaches the API server or the other nodes. Its pods run on,
    and still see their volumes.
    """
    from gpujob.local import disconnect

    disconnect(node)
    say(f"{node} is disconnected. `gpujob local reconnect {node}` brings it back.")


@local.command()
@click.argument("node")
def reconnect(node: str) -> None:
    """Bring back a node that `disconnect` has cut off."""
    from gpujob.local import reconnect

    reconnect(node)
    say(f"{node} is connected.")
