"""The node's parts, wired to the API."""

import asyncio
from collections.abc import Mapping

from msgspec.json import Decoder

from gpujob.kube import CONFIG_MAPS, PODS, SECRETS, SERVICES
from gpujob.local.node import volumes
from gpujob.local.node.changes import ChangeNotifier
from gpujob.local.node.devices import GpuPool
from gpujob.local.node.host import Host
from gpujob.local.node.names import POD_INDEXES, Names
from gpujob.local.node.objects import Object, Pod, Service
from gpujob.local.node.pod_worker import PodWorker
from gpujob.local.node.unhonoured import decode_pod
from gpujob.runtime import Informer, Key, Watcher


class Agent:
    """Serves every node of the cluster: they differ only in their names, GPUs and links."""

    def __init__(self, host: Host, pools: Mapping[str, GpuPool], tasks: asyncio.TaskGroup) -> None:
        self._host = host
        self._pools = pools
        self._tasks = tasks
        self._workers: dict[str, PodWorker] = {}  # By UID, for the pods that the API has.
        scheduled = Watcher(host.client, PODS, decode_pod, field_selector="spec.nodeName!=")
        self._pods = Informer(scheduled, POD_INDEXES)
        self._services = Informer(Watcher(host.client, SERVICES, Decoder(Service).decode))

    def start(self) -> None:
        names_changed = ChangeNotifier()
        self._services.subscribe(lambda _: names_changed.announce())
        self._pods.subscribe(lambda _: names_changed.announce())
        self._pods.subscribe(self._dispatch)
        names = Names(self._pods.store, self._services.store)
        self._host.runtime.start(names, names_changed, self._tasks)
        self._tasks.create_task(self._pods.run())
        self._tasks.create_task(self._services.run())
        host = self._host
        self._tasks.create_task(host.links.serve(host.client, host.runtime, self._catch_up))
        for resource in CONFIG_MAPS, SECRETS:
            sources = Informer(Watcher(self._host.client, resource, Decoder(Object).decode))
            sources.subscribe(self._refresh_volumes)
            self._tasks.create_task(sources.run())

    def find_worker(self, namespace: str, pod_name: str) -> PodWorker | None:
        pod = self._pods.store.get(Key(namespace, pod_name))
        return self._workers.get(pod.uid) if pod else None

    def _catch_up(self) -> None:
        """Act on what a node has missed while it was disconnected."""
        for worker in list(self._workers.values()):
            worker.refresh_volumes()
            self._dispatch(worker.pod)
        for pod in self._pods.store:
            self._dispatch(pod)

    def _dispatch(self, touched: Pod) -> None:
        if self._host.links.is_cut(touched.spec.node_name):
            return
        pod = self._pods.store.get(Key(touched.namespace, touched.name))
        worker = self._workers.get(touched.uid)
        if pod is None or pod.uid != touched.uid:
            if worker:
                self._workers.pop(touched.uid).forget()
        elif worker:
            if worker.pod is not pod:
                worker.update(pod)
        elif pool := self._pools.get(pod.spec.node_name):
            worker = self._workers[pod.uid] = PodWorker(pod, self._host, pool)
            self._tasks.create_task(worker.run())

    def _refresh_volumes(self, source: Object) -> None:
        for worker in self._workers.values():
            pod = worker.pod
            is_used = pod.namespace == source.namespace and volumes.uses(pod, source.name)
            if is_used and not self._host.links.is_cut(pod.spec.node_name):
                worker.refresh_volumes()
