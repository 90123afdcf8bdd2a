"""`gpujob list`."""

from typing import TYPE_CHECKING

import click

from gpujob.cli.answers import none_found, show_screen
from gpujob.cli.options import (
    all_namespaces_option,
    connection_options,
    output_option,
    selector_option,
)
from gpujob.cli.output import print_objects
from gpujob.cli.session import with_client

if TYPE_CHECKING:
    from gpujob.sdk.client import AsyncClient
    from gpujob.sdk.insight import Summary


@click.command("list")
@all_namespaces_option
@selector_option
@output_option()
@connection_options
def list_jobs(all_namespaces: bool, selector: str | None, output: str | None) -> None:
    """List jobs, each with the reason why it waits or ended."""
    from datetime import UTC, datetime

    from gpujob.cli.screens.jobs import job_table
    from gpujob.sdk.insight import summarize

    if output:
        with_client(lambda client: _print_stored(client, all_namespaces, selector, output))
        return

    async def read(client: "AsyncClient") -> "list[Summary]":
        jobs = await summarize(
            client.kube,
            namespace=client.namespace,
            all_namespaces=all_namespaces,
            selector=selector,
        )
        if not jobs:
            none_found(client, all_namespaces)
        return jobs

    if jobs := with_client(read):
        show_screen(
            lambda width: job_table(jobs, datetime.now(UTC), width, namespaces=all_namespaces)
        )


async def _print_stored(
    client: "AsyncClient", all_namespaces: bool, selector: str | None, output: str
) -> None:
    """As kubectl does: whole, without managed fields, and in a List even if there is one."""
    from gpujob.sdk import GPUJOBS
    from gpujob.sdk.insight.reads import needing_the_crd

    namespace = None if all_namespaces else client.namespace
    with needing_the_crd():
        jobs = (await client.kube.list(GPUJOBS, namespace=namespace, label_selector=selector)).items
    for job in jobs:
        job["metadata"].pop("managedFields", None)
    whole = {"apiVersion": "v1", "kind": "List", "items": jobs}
    print_objects(jobs if output == "name" else [whole], output)
