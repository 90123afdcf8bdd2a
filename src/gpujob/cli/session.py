"""How a command reaches the cluster, and finds the jobs that its arguments name."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

import click

import gpujob
from gpujob.cli import signals, tls_buffers
from gpujob.cli.parsing import completion
from gpujob.cli.parsing.options import Command, cluster_flags, given
from gpujob.cli.printing.terminal import showing_warnings

if TYPE_CHECKING:
    from pathlib import Path


T = TypeVar("T")

_KIND_NAMES = ("gj", "gpujob", "gpujobs", "gpujob.gpucloud.dev", "gpujobs.gpucloud.dev")


def with_client(
    work: "Callable[[gpujob.AsyncClient], Awaitable[T]]", *, kubeconfig: "Path | None" = None
) -> T:
    """Run `work` against the cluster that the flags name."""
    tls_buffers.shrink()
    client = gpujob.AsyncClient(
        kubeconfig=kubeconfig or given("kubeconfig"),
        context=given("context"),
        namespace=given("namespace"),
    )

    async def session() -> T:
        async with client:
            return await work(client)

    return signals.run(session())


def job_argument(command: Command, parameter: str = "name") -> Command:
    """Adds `name`, one job's."""
    return click.argument(
        parameter,
        metavar="JOB",
        callback=lambda _ctx, _parameter, name: name and _bare(name),
        shell_complete=completion.jobs,
    )(command)


def jobs_argument(command: Command) -> Command:
    """Adds `names`, of any number of jobs."""
    return click.argument(
        "names",
        metavar="[JOB]...",
        nargs=-1,
        callback=lambda _ctx, _parameter, names: tuple(dict.fromkeys(map(_bare, names or ()))),
        shell_complete=completion.jobs,
    )(command)


def check_choice(names: Sequence[str], selector: str | None, all_namespaces: bool) -> None:
    """Refuse names together with a selector or with -A, as kubectl does."""
    if names and selector is not None:
        raise click.UsageError("Give names or a selector, not both.")
    if names and all_namespaces:
        raise click.UsageError("A job cannot be found by name across namespaces; use -n.")


async def chosen_jobs(
    client: "gpujob.AsyncClient", names: Sequence[str], selector: str | None, all_namespaces: bool
) -> "list[gpujob.GpuJob]":
    """The named jobs, or with no names those that match."""
    check_choice(names, selector, all_namespaces)
    return await client.list(selector, all_namespaces=all_namespaces, names=names)


def read_files(files: Sequence[str]) -> "list[gpujob.GpuJob]":
    """The jobs of `-f`, with their warnings printed."""
    with showing_warnings():
        jobs = gpujob.load(*files, **cluster_flags())
    namespace = given("namespace")
    for job in jobs:
        if namespace and job.namespace not in ("", namespace):
            raise click.ClickException(
                f"{job.name or job.metadata.generate_name} is in the namespace "
                f"{job.namespace}, but -n says {namespace}"
            )
    return jobs


def _bare(name: str) -> str:
    """Strip a kind such as `gpujob.gpucloud.dev/` from a name, as `-o name` prints one."""
    kind, slash, rest = name.partition("/")
    return rest if slash and kind.lower() in _KIND_NAMES else name
