"""`gpujob volume`: claims, without YAML."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

import gpujob
from gpujob.cli.parsing.options import connection_options, output_option
from gpujob.cli.printing.output import print_data
from gpujob.cli.printing.reports import show_screen
from gpujob.cli.printing.terminal import say, showing_warnings
from gpujob.cli.session import with_client

if TYPE_CHECKING:
    from rich.text import Text


@click.group("volume")
def volume() -> None:
    """Create, list and delete claims, which hold outputs and data."""


@volume.command()
@click.argument("name")
@click.option("--size", required=True, metavar="SIZE", help="Such as 100Gi or 2Ti.")
@click.option("--storage-class", metavar="NAME", help="By default, one that nodes can share.")
@click.option(
    "--shared/--no-shared",
    default=True,
    help="Whether pods on several nodes can write to it.  [default: shared]",
)
@connection_options
def create(name: str, **options: Any) -> None:
    """Create a claim. In a cloud, its volume costs money until it is deleted.

    Jobs with --code keep their outputs on the claim gpujob-outputs. If the choice of a storage
    class is not clear, this lists the cluster's and creates nothing.
    """
    with showing_warnings():
        made = with_client(lambda client: client.volume_create(name, **options))
    of_class = f", of the storage class {made.storage_class}" if made.storage_class else ""
    who = "for nodes to share" if made.shared else "for one node at a time"
    say(f"Created the claim {made.name} with {made.size}{of_class}, {who}.")


@volume.command("list")
@output_option(formats=("json", "yaml"))
@connection_options
def list_volumes(output: str | None) -> None:
    """List the namespace's claims, and who uses each."""
    found = with_client(lambda client: client.volume_list())
    if output:
        print_data([{"items": found}], output)
    elif found:
        show_screen(lambda _: _table(found))
    else:
        say("No claims found.")


@volume.command()
@click.argument("name")
@click.option("--force", is_flag=True, help="Even if it is in use, or holds outputs.")
@connection_options
def delete(name: str, force: bool) -> None:
    """Delete a claim, and with most storage classes its files for good."""
    with showing_warnings():
        with_client(lambda client: client.volume_delete(name, force=force))
    say(f"Deleted the claim {name}.")


def _table(volumes: "Sequence[gpujob.Volume]") -> "Iterator[Text]":
    from datetime import UTC, datetime

    from gpujob.cli.screens.layout import columns, heading, plain
    from gpujob.sdk.insight import duration, some

    rows = [heading("NAME", "SIZE", "PHASE", "SHARED", "CLASS", "AGE", "USED BY")]
    for each in volumes:
        shared, age = "yes" if each.shared else "no", duration(datetime.now(UTC) - each.created)
        cells = (each.name, each.size, each.phase, shared, each.storage_class or "-", age)
        rows.append([*map(plain, (*cells, some(each.used_by)))])
    yield from columns(rows)
