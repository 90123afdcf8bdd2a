"""`gpujob port-forward`: a rank's ports on this machine."""

import re
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

import click

from gpujob.cli.parsing.rank_options import rank_options, showing_remote_warnings
from gpujob.cli.printing.terminal import say
from gpujob.cli.session import job_argument, with_client

if TYPE_CHECKING:
    from gpujob import AsyncClient

_PORTS = re.compile(r"(?:([0-9]{0,5}):)?([0-9]{1,5})")


def _parse_ports(
    _ctx: click.Context, _parameter: click.Parameter, values: tuple[str, ...]
) -> list[tuple[int, int]]:
    pairs = []
    for value in values:
        if not (found := _PORTS.fullmatch(value)):
            raise click.BadParameter(f"{value!r} is not a port such as 6006, 8080:6006 or :6006")
        pairs.append((int(found[2] if found[1] is None else found[1] or 0), int(found[2])))
    return pairs


@click.command("port-forward")
@job_argument
@click.argument("ports", metavar="[LOCAL:]PORT...", nargs=-1, required=True, callback=_parse_ports)
@click.option(
    "--address",
    default="127.0.0.1",
    show_default=True,
    help="Where to listen. Whoever can reach it reaches the pod.",
)
@rank_options
def port_forward(name: str, ports: list[tuple[int, int]], **where: Any) -> None:
    """Reach a rank's ports from this machine, across restarts.

    It runs until Ctrl-C or the end of the job. :PORT takes any free local port.
    """
    from gpujob.sdk import printable, state

    async def work(client: "AsyncClient") -> None:
        job = latest = await client.get(name)
        async with AsyncExitStack() as stack:
            for local_port, port in ports:
                forward = await stack.enter_async_context(
                    client.port_forward(job, port, local_port=local_port, **where)
                )
                host = f"[{forward.address}]" if ":" in forward.address else forward.address
                click.echo(f"Forwarding from {host}:{forward.local_port} -> {forward.rank}:{port}")
            async for version in client.watch(job):
                if version.status and latest.status and version.status.phase != latest.status.phase:
                    say(printable(f"{name} is {state(version)}"))
                latest = version

    with showing_remote_warnings():
        with_client(work)
