"""Which nodes `gpujob local disconnect` has cut off. `local/drill.py` is the caller's side."""

import asyncio
import logging
from collections.abc import Callable
from typing import NoReturn

from msgspec.json import Decoder

from gpujob.kube import NODES, Client, KubeError
from gpujob.local import drill
from gpujob.local.node.changes import ChangeNotifier
from gpujob.local.node.objects import Object
from gpujob.local.node.runtime import Runtime
from gpujob.runtime import Informer, Watcher

logger = logging.getLogger(__name__)


class Links:
    """Whatever a node reads from the API server, writes to it or serves to it checks here first."""

    def __init__(self) -> None:
        self._cut: set[str] = set()
        self._changes = ChangeNotifier()

    def is_cut(self, node: str) -> bool:
        return node in self._cut

    async def until_cut(self, node: str) -> None:
        await self._changes.until(lambda: node in self._cut)

    async def until_connected(self, node: str) -> None:
        await self._changes.until(lambda: node not in self._cut)

    async def serve(
        self, client: Client, runtime: Runtime, catch_up: Callable[[], None]
    ) -> NoReturn:
        """Carry out the requests on the Nodes. `catch_up` is called when a node is back."""
        nodes = Informer(Watcher(client, NODES, Decoder(Object).decode))
        touched: asyncio.Queue[Object] = asyncio.Queue()
        nodes.observe(lambda _, new: touched.put_nowait(new) if new else None)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(nodes.run())
            while True:
                node = await touched.get()
                request = node.metadata.annotations.get(drill.LINK_ANNOTATION)
                answer = self._carry_out(node.name, request, runtime, catch_up)
                try:
                    if request in (drill.DISCONNECT, drill.RECONNECT):
                        await drill.annotate(client, node.name, answer)
                except KubeError as error:
                    logger.warning("Cannot answer the request on %s: %s", node.name, error)

    def _carry_out(
        self, node: str, request: str | None, runtime: Runtime, catch_up: Callable[[], None]
    ) -> str | None:
        """Bring the node into the state that its annotation names, and return the next one."""
        is_to_be_cut = request in (drill.DISCONNECT, drill.DISCONNECTED)
        if is_to_be_cut and node not in self._cut:
            try:
                runtime.disconnect(node)
            except OSError as error:
                return str(error)
            self._cut.add(node)
        elif not is_to_be_cut and node in self._cut:
            runtime.reconnect(node)
            self._cut.remove(node)
            catch_up()
        self._changes.announce()
        return drill.DISCONNECTED if is_to_be_cut else None
