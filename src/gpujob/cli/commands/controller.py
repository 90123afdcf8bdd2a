"""`gpujob controller`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gpujob.cli import tls_buffers
from gpujob.cli.parsing.options import Command, connection_options, given, serving_options


def _seconds_option(
    name: str, help: str, default: float | None = None, *, least: float = 0.01
) -> Callable[[Command], Command]:
    seconds = click.FloatRange(least)
    return click.option(name, type=seconds, metavar="SECONDS", default=default, help=help)


def _parse_address(
    _ctx: click.Context, _: click.Parameter, value: str | None
) -> tuple[str, int] | None:
    if value is None:
        return None
    host, colon, port = value.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 2**16):
        raise click.BadParameter("give HOST:PORT, or :PORT for every interface")
    return host.strip("[]"), int(port)


@click.command(context_settings={"show_default": True})
@serving_options(kinds="gpujob", gang="auto")
@click.option(
    "--destinations",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder with a file for each name that --notify may have, which holds its URL.",
)
@click.option(
    "--cluster-domain",
    metavar="DOMAIN",
    help="The cluster's DNS domain.  [default: that of its own pod, or cluster.local]",
)
@click.option("--leader-elect", is_flag=True, help="Serve only while holding a Lease.")
@click.option("--lease-name", default="gpujob-controller", help="The Lease's name.")
@click.option("--lease-namespace", help="Where it is.  [default: -n, else the context's]")
@click.option(
    "--lease-duration",
    type=click.IntRange(1),
    metavar="SECONDS",
    default=15,
    help="How long a standby waits after the last renewal.",
)
@_seconds_option(
    "--lease-renew-deadline", "How long a leader writes with no renewal.  [default: 2/3 of that]"
)
@_seconds_option("--lease-retry-period", "The time between renewals.  [default: 2/15 of that]")
@_seconds_option("--watch-silence", "Replace a watch that is silent for this long.", 60, least=2)
@click.option(
    "--keep-trying/--no-keep-trying",
    default=None,
    help="Wait for a missing cluster, CRD or permission, and do not exit.  [default: in a pod]",
)
@click.option(
    "--listen",
    metavar="[HOST]:PORT",
    callback=_parse_address,
    help="Serve /healthz, /readyz and /metrics here.",
)
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text")
@click.option("--log-level", type=click.Choice(["debug", "info", "warning"]), default="info")
@connection_options
def controller(**flags: Any) -> None:
    """Run the controller.

    It serves every namespace, unless -n names one.
    """
    from gpujob.controller.process import InvalidTimings, main
    from gpujob.controller.telemetry import CannotListen

    flags |= {flag: given(flag) for flag in ("kubeconfig", "context", "namespace")}
    tls_buffers.shrink()
    try:
        main(**flags)
    except InvalidTimings as error:
        raise click.UsageError(str(error)) from error
    except CannotListen as error:
        raise click.ClickException(str(error)) from error
