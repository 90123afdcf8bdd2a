"""Commands for whoever installs gpujob on a cluster."""

import click

from gpujob.cli.options import connection_options, given

_KINDS = ("gpujob", "volcano")


def _parse_kinds(_ctx: click.Context, _parameter: click.Parameter, value: str) -> list[str]:
    kinds = list(dict.fromkeys(kind.strip() for kind in value.split(",")))
    if unknown := [kind for kind in kinds if kind not in _KINDS]:
        raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join(_KINDS)}")
    return kinds


@click.command()
@click.option(
    "--kinds",
    default="gpujob",
    show_default=True,
    callback=_parse_kinds,
    help="The kinds of job to serve, with commas between: gpujob, volcano.",
)
@connection_options
def controller(kinds: list[str]) -> None:
    """Run the controller.

    It serves every namespace, unless -n names one.
    """
    import logging

    from gpujob.controller import run
    from gpujob.kube import connect
    from gpujob.runtime import run_until_signalled

    async def serve() -> None:
        async with connect(kubeconfig=given("kubeconfig"), context=given("context")) as client:
            await run(client, kinds=kinds, namespace=given("namespace"))

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    run_until_signalled(serve())


@click.command()
def crd() -> None:
    """Print the CustomResourceDefinition, for `kubectl apply -f -`."""
    from gpujob.api.crd import crd as definition
    from gpujob.cli.output import print_objects

    print_objects([definition()], "yaml")
