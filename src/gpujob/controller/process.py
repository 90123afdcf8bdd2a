"""The controller's process, as `gpujob controller` starts it."""

import asyncio
import ctypes
import gc
from typing import Any

from gpujob.controller.service import ControllerSettings, serve
from gpujob.controller.telemetry import configure_logging
from gpujob.kube import connect
from gpujob.runtime import LeaderElector, LeaseTimings, run_until_signalled

TRIM_SECONDS = 10


class InvalidTimings(ValueError):
    """The election's timings would let two controllers lead at once."""


def main(
    *,
    kubeconfig: str | None,
    context: str | None,
    namespace: str | None,
    leader_elect: bool,
    lease_name: str,
    lease_namespace: str | None,
    lease_duration: int,
    lease_renew_deadline: float | None,
    lease_retry_period: float | None,
    keep_trying: bool | None,
    log_format: str,
    log_level: str,
    **settings: Any,
) -> None:
    """Serve until a signal comes. The other arguments are fields of `ControllerSettings`."""
    timings = None
    if leader_elect:
        timings = _timings(lease_duration, lease_renew_deadline, lease_retry_period)

    async def work() -> None:
        _keep_trimming()
        async with connect(kubeconfig=kubeconfig, context=context) as client:
            elector = None
            if timings:
                home = lease_namespace or namespace
                elector = LeaderElector(client, lease_name, namespace=home, timings=timings)
            patient = client.in_cluster if keep_trying is None else keep_trying
            await serve(
                client,
                ControllerSettings(namespace=namespace, keep_trying=patient, **settings),
                elector,
            )

    gc.freeze()  # What the imports made stays, so no collection needs to scan it.
    configure_logging(log_format, log_level)
    run_until_signalled(work())


def _keep_trimming() -> None:
    """Give freed memory back to the system every so often. glibc would keep a burst's for good."""
    if trim := getattr(ctypes.pythonapi, "malloc_trim", None):
        trim(0)
        asyncio.get_running_loop().call_later(TRIM_SECONDS, _keep_trimming)


def _timings(duration: int, renew: float | None, retry: float | None) -> LeaseTimings:
    usual = LeaseTimings.of(duration)
    try:
        return LeaseTimings(duration, renew or usual.renew_deadline, retry or usual.retry_period)
    except ValueError as error:
        raise InvalidTimings(str(error)) from error
