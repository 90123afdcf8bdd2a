"""The cluster's daemon: the process that starts every part, runs the controller, and cleans up.

It is apart from the caller so that it can clean up after the caller is killed. If it is killed
itself, the kernel kills its children, and the next cluster removes its temporary folder. A
persistent cluster's folder is its argument, by which `local down` finds it.
"""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from gpujob.local import folders, messages
from gpujob.local.control_plane import POLL_SECONDS, ControlPlane
from gpujob.local.errors import LocalClusterError, Restarts
from gpujob.local.messages import ClusterFailure, ClusterSettings, Notice, Ready
from gpujob.local.node_process import NodeProcess
from gpujob.local.programs import Programs

_RESTART_PAUSE_SECONDS = 0.5


def main() -> None:
    settings = messages.read_settings()
    gc.set_threshold(20_000)  # By default, collections take a seventh of the imports' time.
    with contextlib.suppress(asyncio.CancelledError):
        asyncio.run(_serve(settings))
    gc.freeze()  # The caller waits for our exit, and need not for a last collection.


async def _serve(settings: ClusterSettings) -> None:
    _cancel_when_asked_to_stop()
    programs = Programs(Path(settings.programs))
    owned = folders.locked(Path(sys.argv[1])) if settings.persistent else folders.temporary_folder()
    with owned as folder:
        logging.basicConfig(
            filename=folder / "controller.log",
            level=logging.INFO,
            format="%(asctime)s %(levelname)s %(name)s %(message)s",
        )
        try:
            with ControlPlane(programs, folder, durable=settings.persistent) as plane:
                # Left on, the first would turn exec's WebSockets into SPDY, which the node does not
                # speak. The second would compress replies that never leave the machine.
                plane.start_api_server(
                    "--feature-gates=TranslateStreamCloseWebsocketRequests=false,"
                    "APIResponseCompression=false"
                )
                with contextlib.ExitStack() as nodes:
                    node = _Node(lambda: NodeProcess(programs, folder, settings.is_plain), nodes)
                    await _run(plane, node, settings, Ready(str(folder)))
        except* LocalClusterError as errors:
            _report_failure(folder, str(errors.exceptions[0]))
        except* Exception as errors:
            _report_failure(folder, f"The local cluster failed: {errors.exceptions[0]!r}.")


def _report_failure(folder: Path, text: str) -> None:
    folders.record_failure(folder, text)  # Nobody listens to a cluster that stays up.
    messages.report(ClusterFailure(text))


class _Node:
    """Runs the node's process, and starts it again when it ends."""

    def __init__(self, start: Callable[[], NodeProcess], stack: contextlib.ExitStack) -> None:
        self._start: Callable[[], NodeProcess] = lambda: stack.enter_context(start())
        self._stop = stack.close

    def start(self) -> None:
        self._process = self._start()

    async def run(self, settings: ClusterSettings, ready: asyncio.Event) -> None:
        restarts = Restarts()
        while True:
            await self._process.run(settings, ready)
            if not restarts.allow_another():
                raise self._process.keeps_ending()
            self._stop()
            messages.report(Notice("The local cluster's node ended, and is started again."))
            await asyncio.sleep(_RESTART_PAUSE_SECONDS)
            self.start()


async def _run(plane: ControlPlane, node: _Node, settings: ClusterSettings, ready: Ready) -> None:
    # Imported only now, so that the API server starts meanwhile.
    from gpujob import controller
    from gpujob.api.facts.outputs import DEFAULT_CLAIM
    from gpujob.api.validation.crd import crd
    from gpujob.kube import connect
    from gpujob.local import initial_objects, stand_ins

    await asyncio.to_thread(plane.store_crd, crd())
    node.start()  # Only now, so that on two cores its imports and ours leave the API server one.
    await _until(plane.api_server_has_read_crds)
    async with connect(kubeconfig=plane.kubeconfig) as client, asyncio.TaskGroup() as tasks:
        node_ready, controller_ready = asyncio.Event(), asyncio.Event()
        tasks.create_task(initial_objects.have_rules_compiled(client))
        await _until(lambda: plane.api_server_is_ready(for_admins=True))
        plane.start_scheduler()  # Any sooner, it is often refused and pauses for a second.
        tasks.create_task(node.run(settings, node_ready))
        await initial_objects.wait_for_crd(client)
        listed = folders.destinations_folder()
        tasks.create_task(controller.run(client, destinations=listed, ready=controller_ready))
        for namespace in {"default", *settings.namespaces}:
            await initial_objects.create_namespace(client, namespace)
        if settings.needs_built_ins:
            await _until(plane.api_server_is_ready)
            plane.start_controller_manager()
        else:
            tasks.create_task(_start_controller_manager_later(plane))
        tasks.create_task(_keep_running(plane))
        await node_ready.wait()
        await stand_ins.create(client, settings.stand_ins, settings.namespaces)
        if settings.persistent:  # Any other namespace gets one with its first job that needs it.
            await initial_objects.create_claim(client, "default", DEFAULT_CLAIM)
        await controller_ready.wait()
        messages.report(ready)


async def _until(condition: Callable[[], bool]) -> None:
    """Wait in short steps, so that a request to stop is heard meanwhile."""
    while True:
        if await asyncio.to_thread(condition):
            return
        await asyncio.sleep(POLL_SECONDS)


async def _start_controller_manager_later(plane: ControlPlane) -> None:
    await _until(plane.api_server_answers)  # It exits if it has to wait for that itself.
    plane.start_controller_manager()


async def _keep_running(plane: ControlPlane) -> None:
    while True:
        for name in plane.restart_ended():
            messages.report(Notice(f"The local cluster's {name} ended, and is started again."))
        await asyncio.sleep(_RESTART_PAUSE_SECONDS)


def _cancel_when_asked_to_stop() -> None:
    """Cancel the current task on a signal, or when the caller's pipe closes without `detach`."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None

    def read_callers_pipe() -> None:
        loop.remove_reader(sys.stdin)
        if not os.read(sys.stdin.fileno(), 64):
            task.cancel()

    loop.add_reader(sys.stdin, read_callers_pipe)
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        loop.add_signal_handler(number, task.cancel)


if __name__ == "__main__":
    main()
