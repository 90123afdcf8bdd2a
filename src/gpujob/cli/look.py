"""The commands that answer questions, and change nothing."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import click

from gpujob.cli.options import (
    Command,
    all_namespaces_option,
    connection_options,
    given,
    output_option,
    selector_option,
)
from gpujob.cli.output import print_objects
from gpujob.cli.session import chosen_jobs, job_argument, jobs_argument, with_client

if TYPE_CHECKING:
    from rich.text import Text

    from gpujob.sdk.client import AsyncClient
    from gpujob.sdk.insight import Description, Overview, Summary


def _format_option(*formats: str) -> Callable[[Command], Command]:
    return click.option("-o", "--output", type=click.Choice(formats), help="The output format.")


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
            _none_found(client, all_namespaces)
        return jobs

    if jobs := with_client(read):
        _show(lambda width: job_table(jobs, datetime.now(UTC), width, namespaces=all_namespaces))


@click.command()
@jobs_argument
@all_namespaces_option
@selector_option
@_format_option("json", "yaml")
@connection_options
def describe(
    names: Sequence[str], all_namespaces: bool, selector: str | None, output: str | None
) -> None:
    """Show jobs in full: attempts on a timeline, and ranks as a grid."""
    from gpujob.cli.screens.describe import describe_screen
    from gpujob.sdk import insight

    async def read(client: "AsyncClient") -> "list[Description]":
        jobs = await chosen_jobs(client, names, selector, all_namespaces)
        if not jobs:
            _none_found(client, all_namespaces)
        return [await insight.describe(client.kube, j.name, namespace=j.namespace) for j in jobs]

    found = with_client(read)
    if output:
        _print_data(found[0] if len(names) == 1 else {"items": found}, output)
    elif found:
        _show(lambda width: describe_screen(found, width))


@click.command()
@job_argument
@_format_option("json", "yaml")
@connection_options
def why(name: str, output: str | None) -> None:
    """Say why a job waits, failed or is silent, and what to do next."""
    from gpujob.cli.screens.why import why_screen
    from gpujob.sdk.insight import explain

    answer = with_client(lambda client: explain(client.kube, name, namespace=client.namespace))
    if output:
        _print_data(answer, output)
    else:
        _show(lambda width: why_screen(answer, width, _cluster_flags()))


@click.command()
@all_namespaces_option
@selector_option
@click.option("--once", is_flag=True, help="Print once, as in a pipe.")
@_format_option("json", "yaml")
@connection_options
def top(all_namespaces: bool, selector: str | None, once: bool, output: str | None) -> None:
    """Watch jobs, and the GPUs in use on each node.

    In a terminal it stays up to date until you press q.
    """
    import logging
    from contextlib import aclosing

    from gpujob.cli.screens.layout import terminal
    from gpujob.cli.screens.live import keep_showing
    from gpujob.cli.screens.top import top_screen
    from gpujob.sdk.insight import follow_overview

    def draw(overview: "Overview", width: int | None, height: int | None) -> "Iterable[Text]":
        return top_screen(overview, width, height, namespaces=all_namespaces)

    async def watch(client: "AsyncClient") -> None:
        console = terminal()
        following = follow_overview(
            client.kube,
            namespace=client.namespace,
            all_namespaces=all_namespaces,
            selector=selector,
        )
        async with aclosing(following) as overviews:
            if output:
                _print_data(await anext(overviews), output)
            elif once or not console.is_terminal or console.is_dumb_terminal:
                overview = await anext(overviews)
                _show(lambda width: draw(overview, width, None))
            else:
                await keep_showing(console, overviews, draw)

    # The screen reports an outage itself, and a log line would scroll it.
    logging.getLogger("gpujob.runtime").addHandler(logging.NullHandler())
    with_client(watch)


def _check_grouping(_ctx: click.Context, _: click.Parameter, value: str) -> str:
    if value in ("job", "namespace") or value.removeprefix("label:") not in ("", value):
        return value
    raise click.BadParameter("give job, namespace or label:KEY, such as label:team")


@click.command()
@click.option(
    "--by",
    default="job",
    metavar="job|namespace|label:KEY",
    callback=_check_grouping,
    help="What to sum by.  [default: job]",
)
@all_namespaces_option
@selector_option
@_format_option("json", "yaml", "csv")
@connection_options
def usage(by: str, all_namespaces: bool, selector: str | None, output: str | None) -> None:
    """Sum GPU-hours, useful and lost.

    Lost hours were held by attempts that did not finish. Deleted jobs are not counted.
    """
    from gpujob.cli.screens.usage import usage_records, usage_table, write_csv
    from gpujob.sdk.insight import Usage, sum_usage

    async def read(client: "AsyncClient") -> Usage:
        summed = await sum_usage(
            client.kube,
            by=by,
            namespace=client.namespace,
            all_namespaces=all_namespaces,
            selector=selector,
        )
        if not summed.rows:
            _none_found(client, all_namespaces)
        return summed

    summed = with_client(read)
    if output == "csv":
        write_csv(summed, sys.stdout)
    elif output:
        _print_data({"items": usage_records(summed)}, output)
    elif summed.rows:
        _show(lambda width: usage_table(summed, width, namespaces=all_namespaces))


@click.command()
@_format_option("json", "yaml")
@connection_options
def doctor(output: str | None) -> None:
    """Check the CRD, the controller, permissions, GPUs and gangs.

    It exits with 1 if a check fails, and with 0 if there are only warnings.
    """
    from gpujob.cli.screens.doctor import doctor_screen
    from gpujob.sdk.insight import check_cluster

    checks = with_client(lambda client: check_cluster(client.kube, namespace=client.namespace))
    if output:
        _print_data({"items": checks}, output)
    else:
        _show(lambda width: doctor_screen(checks, width, _cluster_flags()))
    if any(check.health == "failed" for check in checks):
        sys.exit(1)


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


def _none_found(client: "AsyncClient", all_namespaces: bool) -> None:
    where = "any namespace" if all_namespaces else f"the namespace {client.namespace}"
    click.echo(f"No jobs found in {where}.", err=True)


def _print_data(result: object, output: str) -> None:
    import msgspec

    print_objects([msgspec.json.decode(msgspec.json.encode(result))], output)


def _show(screen: "Callable[[int | None], Iterable[Text]]") -> None:
    from gpujob.cli.screens.layout import show, terminal, width_of

    console = terminal()
    show(console, screen(width_of(console)))


def _cluster_flags() -> str:
    """What a suggested command needs, so as not to act on another cluster than this one."""
    import shlex

    flags = {flag: given(flag) for flag in ("kubeconfig", "context")}
    return "".join(f" --{flag} {shlex.quote(value)}" for flag, value in flags.items() if value)
