"""`gpujob controller`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from gpujob.cli.controller_options import GANG_HELP, KINDS_HELP, parse_kinds
from gpujob.cli.options import GANG_BACK_ENDS, Command, connection_options, given

if TYPE_CHECKING:
    from gpujob.kube import Client
    from gpujob.runtime import LeaderElector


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
@click.option("--kinds", default="gpujob", callback=parse_kinds, help=KINDS_HELP)
@click.option("--gang", type=GANG_BACK_ENDS, default="auto", help=GANG_HELP)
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
    import gc

    from gpujob.controller.service import Settings, serve
    from gpujob.controller.telemetry import CannotListen, configure_logging
    from gpujob.kube import connect
    from gpujob.runtime import run_until_signalled

    async def main() -> None:
        async with connect(kubeconfig=given("kubeconfig"), context=given("context")) as client:
            keep_trying = flags["keep_trying"]
            settings = Settings(
                kinds=flags["kinds"],
                namespace=given("namespace"),
                gang=flags["gang"],
                watch_silence=flags["watch_silence"],
                listen=flags["listen"],
                keep_trying=client.in_cluster if keep_trying is None else keep_trying,
            )
            await serve(client, settings, _elector(client, flags))

    # The caches are large and have no cycles, so frequent collections would scan them in vain.
    gc.freeze()
    gc.set_threshold(20_000)
    configure_logging(flags["log_format"], flags["log_level"])
    try:
        run_until_signalled(main())
    except CannotListen as error:
        raise click.ClickException(str(error)) from error


def _elector(client: "Client", flags: dict[str, Any]) -> "LeaderElector | None":
    from gpujob.runtime import LeaderElector, LeaseTimings

    if not flags["leader_elect"]:
        return None
    usual = LeaseTimings.of(flags["lease_duration"])
    try:
        timings = LeaseTimings(
            usual.duration,
            flags["lease_renew_deadline"] or usual.renew_deadline,
            flags["lease_retry_period"] or usual.retry_period,
        )
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    namespace = flags["lease_namespace"] or given("namespace")
    return LeaderElector(client, flags["lease_name"], namespace=namespace, timings=timings)
