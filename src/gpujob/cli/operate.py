"""Commands for whoever installs gpujob on a cluster."""

from collections.abc import Callable, Sequence
from typing import IO, TYPE_CHECKING, Any

import click

from gpujob.cli.options import GANG_BACK_ENDS, Command, connection_options, given, output_option

if TYPE_CHECKING:
    from gpujob.kube import Client
    from gpujob.runtime import LeaderElector

_KINDS = ("gpujob", "volcano")
_KINDS_HELP = "The kinds of job to serve, with commas between: gpujob, volcano."
_GANG_HELP = "The scheduler whose groups place a job's pods together."
_INSTALL_NAMESPACE = "gpujob-system"
_INSTALLER = "gpujob-install"
_ESTABLISH_SECONDS = 60


def _parse_kinds(_ctx: click.Context, _: click.Parameter, value: str | None) -> list[str] | None:
    if value is None:
        return None
    kinds = list(dict.fromkeys(kind.strip() for kind in value.split(",")))
    if unknown := [kind for kind in kinds if kind not in _KINDS]:
        raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join(_KINDS)}")
    return kinds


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
@click.option("--kinds", default="gpujob", callback=_parse_kinds, help=_KINDS_HELP)
@click.option("--gang", type=GANG_BACK_ENDS, default="auto", help=_GANG_HELP)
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


@click.command()
def crd() -> None:
    """Print the CustomResourceDefinition, for `kubectl apply -f -`."""
    from gpujob.api.crd import crd as definition
    from gpujob.cli.output import print_objects

    print_objects([definition()], "yaml")


@click.command()
@click.option("--image", help="The controller's image. None is published, so build one.")
@click.option("--replicas", type=click.IntRange(0), help="One leads and the rest stand by.")
@click.option("--kinds", callback=_parse_kinds, help=_KINDS_HELP)
@click.option("--gang", type=GANG_BACK_ENDS, help=_GANG_HELP)
@click.option("--watch-namespace", "watchNamespace", help="Serve only this namespace.")
@click.option("--crd/--no-crd", default=None, help="Include the CRD and the users' roles.")
@click.option(
    "-f",
    "--values",
    "files",
    type=click.File("rb"),
    multiple=True,
    help="A file of the Helm chart's values, which the flags override. May repeat.",
)
@click.option("--dry-run", is_flag=True, help="Print the objects and apply nothing, as -o does.")
@output_option()
@connection_options
def install(files: Sequence[IO[bytes]], dry_run: bool, output: str | None, **flags: Any) -> None:
    """Install or upgrade the controller on a cluster, without Helm.

    It goes into the namespace gpujob-system, unless -n names another.
    """
    import asyncio

    from gpujob.cli.output import print_objects
    from gpujob.install import InvalidValues, Values, objects, read_values

    chosen = {name: value for name, value in flags.items() if value is not None}
    try:
        values = read_values(*map(_read_mapping, files), chosen)
    except InvalidValues as error:
        raise click.ClickException(f"invalid values: {error}") from error
    namespace = given("namespace") or _INSTALL_NAMESPACE
    home = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
    if dry_run or output:
        print_objects([home, *objects(values, namespace)], output or "yaml")
        return
    asyncio.run(_apply(home, list(objects(values, namespace))))
    if values.replicas and values.image == Values().image:
        click.echo(
            f"No image is published: the nodes need {values.image}, or use --image.", err=True
        )


def _read_mapping(file: IO[bytes]) -> dict[str, Any]:
    import yaml

    try:
        document = yaml.safe_load(file) or {}
    except yaml.YAMLError as error:
        raise click.ClickException(f"{file.name} is not YAML: {error}") from error
    if not isinstance(document, dict):
        raise click.ClickException(f"{file.name} does not hold a mapping of values")
    return document


async def _apply(home: dict[str, Any], objects: list[dict[str, Any]]) -> None:
    from contextlib import suppress

    from gpujob.kube import CRDS, AlreadyExists, Forbidden, connect

    async with connect(kubeconfig=given("kubeconfig"), context=given("context")) as client:
        # Whoever may not create namespaces can still install into one of their own.
        with suppress(AlreadyExists, Forbidden):
            await client.create(await client.resource_for("v1", "Namespace"), home)
        for manifest in objects:
            resource = await client.resource_for(manifest["apiVersion"], manifest["kind"])
            applied = await client.apply(resource, manifest, field_manager=_INSTALLER, force=True)
            if resource == CRDS:
                await _until_established(client, applied)
            click.echo(f"{resource.kind.lower()}/{manifest['metadata']['name']} applied")


async def _until_established(client: "Client", definition: dict[str, Any]) -> None:
    """So that a job can be submitted as soon as the command returns."""
    import asyncio

    from gpujob.kube import CRDS

    name = definition["metadata"]["name"]
    for _ in range(_ESTABLISH_SECONDS * 10):
        conditions = definition.get("status", {}).get("conditions") or ()
        if any(c["type"] == "Established" and c["status"] == "True" for c in conditions):
            return
        await asyncio.sleep(0.1)
        definition = await client.get(CRDS, name)
    raise click.ClickException(f"the cluster does not serve {name}; see `kubectl describe crd`")
