"""The process that owns a cluster: it starts every part, runs the controller, and cleans up.

It is apart from the caller so that it can clean up after the caller is killed. If it is killed
itself, the kernel kills its children, and the next cluster removes its folder.
"""

import asyncio
import contextlib
import logging
import os
import signal
import sys
from pathlib import Path

from gpujob.local import folders, messages
from gpujob.local.control_plane import ControlPlane
from gpujob.local.errors import LocalClusterError
from gpujob.local.messages import Failure, Ready, Settings
from gpujob.local.node_process import NodeProcess
from gpujob.local.programs import Programs


def main() -> None:
    settings = messages.read_settings()
    with contextlib.suppress(asyncio.CancelledError):
        asyncio.run(_supervise(settings))


async def _supervise(settings: Settings) -> None:
    _cancel_when_asked_to_stop()
    programs = Programs(Path(settings.programs))
    try:
        with folders.cluster_folder() as folder, ControlPlane(programs, folder) as plane:
            logging.basicConfig(
                filename=folder / "controller.log",
                level=logging.INFO,
                format="%(asctime)s %(levelname)s %(name)s %(message)s",
            )
            # Left on, it would turn exec's WebSockets into SPDY, which the node does not speak.
            plane.start_api_server("--feature-gates=TranslateStreamCloseWebsocketRequests=false")
            with NodeProcess(programs, folder) as node:
                await _run(plane, node, settings, Ready(str(folder)))
    except* LocalClusterError as errors:
        messages.report(Failure(str(errors.exceptions[0])))
    except* Exception as errors:
        messages.report(Failure(f"The local cluster failed: {errors.exceptions[0]!r}."))


async def _run(plane: ControlPlane, node: NodeProcess, settings: Settings, ready: Ready) -> None:
    # Imported only now, so that the API server starts meanwhile.
    from gpujob import controller
    from gpujob.kube import connect
    from gpujob.local import bootstrap, stand_ins

    await _wait_for_api_server(plane)
    async with connect(kubeconfig=plane.kubeconfig) as client, asyncio.TaskGroup() as tasks:
        node_ready, controller_ready = asyncio.Event(), asyncio.Event()
        plane.start_scheduler()
        tasks.create_task(node.run(settings, node_ready))
        for namespace in {"default", *settings.namespaces}:
            await bootstrap.create_namespace(client, namespace)
        await bootstrap.install_crd(client)
        tasks.create_task(controller.run(client, ready=controller_ready))
        plane.start_controller_manager()
        tasks.create_task(_fail_with(plane))
        await node_ready.wait()
        await stand_ins.create(client, settings.stand_ins, settings.namespaces)
        await controller_ready.wait()
        messages.report(ready)


async def _wait_for_api_server(plane: ControlPlane) -> None:
    """In short steps, so that a request to stop need not wait for it."""
    while True:
        if await asyncio.to_thread(plane.api_server_is_ready):
            return
        await asyncio.sleep(0.05)


async def _fail_with(plane: ControlPlane) -> None:
    while True:
        plane.check_running()
        await asyncio.sleep(0.5)


def _cancel_when_asked_to_stop() -> None:
    """A signal asks, and so does the end of standard input, unless a word came first."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None

    def read_lifeline() -> None:
        loop.remove_reader(sys.stdin)
        if not os.read(sys.stdin.fileno(), 64):
            task.cancel()

    loop.add_reader(sys.stdin, read_lifeline)
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        loop.add_signal_handler(number, task.cancel)


if __name__ == "__main__":
    main()
