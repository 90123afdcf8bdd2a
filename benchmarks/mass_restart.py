"""The controller's memory when many jobs crash at the same moment, and all restart in place.

A stand-in kubelet serves each pod's log of 1.2 MB, and answers port-forwards as the supervisors
would. So the controller opens every connection and reads every log that it would with real pods.
"""

import asyncio
import base64
import time
from contextlib import aclosing, suppress
from datetime import UTC, datetime, timedelta
from functools import partial

from aiohttp import web

from benchmarks import kubelet
from benchmarks.arena import Slim, each, resident_megabytes
from gpujob.api.facts.kept_logs import SECRET_TYPE
from gpujob.api.job import Job
from gpujob.api.names import ATTEMPT_LABEL
from gpujob.controller.process import TRIM_SECONDS
from gpujob.inpod.supervisor import protocol
from gpujob.kube import NODES, PODS, SECRETS
from gpujob.kube.portforward import DATA, ERROR
from gpujob.kube.websocket import V4
from gpujob.manifests.supervision import key_name
from gpujob.sdk.jobs.reading import as_job
from tests.support.specs import job_document, short
from tests.support.stage import BINDINGS, GPUJOBS

PODS_EACH, LOG_LINES = 2, 10_000
BEFORE_RESTART = "Memory with {} supervised jobs (MB)"
AFTER_RESTART = "Memory after {} jobs restart in place at once (MB)"
SPEC = short(PODS_EACH, 8, command=["python", "train.py"], maxRetry=9, recovery={"mode": "InPlace"})


class Supervisors:
    """Stands in for one job's. They say which attempt has begun, and who has failed in it."""

    def __init__(self, key, last_pod):
        self._key, self._last_pod = key, last_pod
        self._attempt, self._failures = 0, []
        self._hub = None  # The controller's connection to it.

    async def converse(self, socket, port):
        if port == protocol.HUB_PORT:
            self._hub = socket
        async for message in socket:
            for line in message.data[1:].decode().splitlines():
                await self._report(socket, protocol.split(line)[1]["question"])

    async def crash(self, ending):
        self._failures = [{"uid": self._last_pod, "reason": "Error", **ending}]
        await self._report(self._hub)

    async def begin_again(self):
        self._attempt, self._failures = 1, []
        await self._report(self._hub)

    async def _report(self, socket, answer=0):
        report = {"attempt": self._attempt, "answer": answer}
        if socket is self._hub:
            report |= {"joined": PODS_EACH, "failures": self._failures}
        await socket.send_bytes(bytes([DATA]) + f"{protocol.signed(report, self._key)}\n".encode())


async def _forward(supervisors, request):
    job, port = request.match_info["pod"].rpartition("-worker-")[0], int(request.query["port"])
    socket = web.WebSocketResponse(protocols=[V4], compress=False)
    with suppress(ConnectionError):
        await socket.prepare(request)
        for channel in DATA, ERROR:
            await socket.send_bytes(bytes([channel]) + port.to_bytes(2, "little"))
        await supervisors[job].converse(socket, port)
    return socket


async def _start_jobs(arena, namespace, jobs, supervisors):
    client, where = arena.client, {"namespace": namespace}
    made = []

    async def submit(number):
        document = job_document(SPEC, f"job-{number}")
        made.append(Job(as_job(await client.create(GPUJOBS, document, **where))))

    async def start(job):
        pods = [job.pod_name("worker", index) for index in range(PODS_EACH)]
        key = (await client.get(SECRETS, key_name(job), **where))["data"][protocol.KEY_FILE]
        last_pod = (await client.get(PODS, pods[-1], into=Slim, **where)).metadata.uid
        supervisors[job.name] = Supervisors(base64.b64decode(key), last_pod)
        for pod in pods:
            binding = {"metadata": {"name": pod}, "target": {"kind": "Node", "name": "node"}}
            await client.create(BINDINGS, binding, **where)
            await arena.set_phase(namespace, pod, "Running")

    await arena.time_until_pods(namespace, jobs * PODS_EACH, lambda: each(range(jobs), submit))
    await each(made, start)


async def _restart_all(arena, namespace, supervisors, ending):
    """Crash every job, and let each begin again once all its pods have their orders."""
    version = await arena.version_of_pods(namespace)
    for job in supervisors.values():
        await job.crash(ending)
    ordered = {name: set() for name in supervisors}
    async with aclosing(arena.pod_events(namespace, version, f"{ATTEMPT_LABEL}=1")) as events:
        async for event in events:
            pod = event.object.metadata.name
            if (job := pod.rpartition("-worker-")[0]) in ordered:
                ordered[job].add(pod)
                if len(ordered[job]) == PODS_EACH:
                    del ordered[job]
                    await supervisors[job].begin_again()
            if not ordered:
                return


async def _until_all_run(arena, namespace, attempt):
    while True:
        await arena.settle(3)
        jobs = (await arena.client.list(GPUJOBS, namespace=namespace)).items
        statuses = [job["status"] for job in jobs]
        for in_place in (status.get("inPlace", {}) for status in statuses):
            if "fallback" in in_place:
                raise RuntimeError(in_place["message"])
        if all((s["phase"], s["attempt"]) == ("Running", attempt) for s in statuses):
            return


async def mass_restart(contender, options):
    arena, jobs, supervisors = contender.arena, options.restarting_jobs, {}
    route = web.get("/portForward/{namespace}/{pod}", partial(_forward, supervisors))
    async with kubelet.serving(arena.kubelet_tls, route) as node, asyncio.timeout(600):
        await arena.client.create(NODES, kubelet.node("node", node.port))
        namespace = await arena.new_namespace()
        await _start_jobs(arena, namespace, jobs, supervisors)
        await _until_all_run(arena, namespace, attempt=0)
        yield BEFORE_RESTART.format(jobs), resident_megabytes(contender.process)

        ending = {"exitCode": 1, "time": int(time.time())}
        node.began = datetime.now(UTC) - timedelta(seconds=LOG_LINES / 1000)
        node.lines, node.last_words = LOG_LINES, protocol.mark({"attempt": 0, **ending})
        await _restart_all(arena, namespace, supervisors, ending)
        await _until_all_run(arena, namespace, attempt=1)
        await asyncio.sleep(TRIM_SECONDS)
        yield AFTER_RESTART.format(jobs), resident_megabytes(contender.process)
        yield "Its peak (MB)", resident_megabytes(contender.process, peak=True)
        logs = {"namespace": namespace, "field_selector": f"type={SECRET_TYPE}", "into": Slim}
        yield "Jobs whose logs were kept", len((await arena.client.list(SECRETS, **logs)).items)
        contender.stop()
        await arena.settle()  # Its connections end before the kubelet does.
