"""Two controller processes behind proxies, and the faults that befall them."""

import asyncio
import json
import signal
import subprocess
import sys
from collections import Counter

from gpujob.kube import Resource
from gpujob.local.linux import die_with_parent
from gpujob.local.programs import ensure_programs
from tests.faults.supervised import insist
from tests.support.specs import job_document, short
from tests.support.stage import GPUJOBS

LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
LEASE_SECONDS = 3
WATCHED = ["pods", "gpujobs"]
WRITES = [
    ("update", "gpujobs/status"),
    ("create", "pods"),
    ("delete", "pods"),
    ("patch", "pods"),
    ("create", "services"),
]


class Replica:
    """One controller. It needs the current token, besides the proxy's certificate."""

    def __init__(self, proxy, namespace, log, mutation):
        self.proxy, self.log = proxy, log
        self.process = None
        self._token_file = proxy.kubeconfig.with_name("token")
        self.set_token("first")
        config = json.loads(proxy.kubeconfig.read_text())
        config["users"][0]["user"]["tokenFile"] = str(self._token_file)
        proxy.kubeconfig.write_text(json.dumps(config))
        proxy.fail(status=401, times=float("inf"), where=lambda r: r.authorization != self._bearer)
        self._command = [
            *(sys.executable, "-m"),
            *(["tests.faults.mutants", mutation] if mutation else ["gpujob"]),
            *("controller", "--kubeconfig", proxy.kubeconfig, "-n", namespace, "--keep-trying"),
            *("--leader-elect", f"--lease-duration={LEASE_SECONDS}", "--watch-silence=3"),
        ]

    def set_token(self, token):
        fresh = self._token_file.with_suffix(".new")
        fresh.write_text(token)
        fresh.replace(self._token_file)
        self._bearer = f"Bearer {token}"

    def keep_alive(self):
        """As a Deployment would."""
        if self.process is None or self.process.poll() is not None:
            with self.log.open("ab") as log:
                self.process = subprocess.Popen(self._command, stdout=log, stderr=log)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


async def _pause(replicas, seconds):
    processes = [replica.process for replica in replicas if replica.process]
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    try:
        await asyncio.sleep(seconds)
    finally:
        for process in processes:
            process.send_signal(signal.SIGCONT)


class Chaos:
    def __init__(self, plane, folder, client, namespace, replicas, rng):
        self.plane, self.folder, self.client, self.namespace = plane, folder, client, namespace
        self.replicas, self.rng = replicas, rng
        self.injected = Counter()
        self._armed = []

    def schedule(self, count):
        """Each kind at least once. Those that take seconds to get over are rarer."""
        weights = {
            self.kill_leader: 3,
            self.pause_leader: 2,
            self.pause_both: 2,
            self.cut_port_forwards: 6,
            self.restart_api_server: 0.7,
            self.compact_etcd: 2,
            self.delay_one_watch: 12,
            self.stall_a_watch: 5,
            self.tear_a_watch: 12,
            self.answer_409: 12,
            self.answer_429: 12,
            self.answer_500: 12,
            self.lose_a_reply: 20,
            self.rotate_token: 4,
            self.add_undecodable_job: 1,
        }
        faults = [*weights, *self.rng.choices([*weights], weights.values(), k=count - len(weights))]
        self.rng.shuffle(faults)
        return faults

    async def inject(self, fault):
        await fault()
        self.injected[fault.__name__] += 1

    def calm(self):
        """Lift what is still armed, and say how many armed faults never met a request."""
        for fault in self._armed:
            fault.lift()
        return sum(fault.hits == 0 for fault in self._armed)

    async def leader(self):
        """Whichever replica has a watch open, as only the leader does."""
        while True:
            for replica in self.replicas:
                replica.keep_alive()
                if replica.proxy.watching("pods") or replica.proxy.watching("gpujobs"):
                    return replica
            await asyncio.sleep(0.05)

    async def kill_leader(self):
        leader = await self.leader()
        leader.kill()
        leader.keep_alive()

    async def pause_leader(self):
        await _pause([await self.leader()], LEASE_SECONDS + 2)

    async def pause_both(self):
        """Nobody takes over. After a short pause, the leader goes on with what it had read."""
        await self.leader()
        await _pause(self.replicas, self.rng.uniform(0.3, LEASE_SECONDS + 1))

    async def cut_port_forwards(self):
        (await self.leader()).proxy.cut_port_forwards()

    async def restart_api_server(self):
        old = self.plane.processes["kube-apiserver"]
        old.kill()
        old.wait()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.plane.processes["kube-apiserver"] = subprocess.Popen(
            old.args, cwd=self.folder, preexec_fn=die_with_parent, **quiet
        )
        await insist(lambda: self.client.list(LEASES, namespace=self.namespace))

    async def compact_etcd(self):
        etcdctl = [ensure_programs().path("etcdctl"), "--endpoints=unix://etcd:0"]

        def ask(*arguments):
            return subprocess.run([*etcdctl, *arguments], cwd=self.folder, capture_output=True)

        reply = await asyncio.to_thread(ask, "get", "any", "--write-out=json")
        result = await asyncio.to_thread(
            ask, "compact", str(json.loads(reply.stdout)["header"]["revision"])
        )
        assert result.returncode == 0 or b"has been compacted" in result.stderr, result.stderr

    async def delay_one_watch(self):
        seconds = self.rng.uniform(0.3, 2)
        fault = (await self.leader()).proxy.delay(self.rng.choice(WATCHED), seconds)
        asyncio.get_running_loop().call_later(seconds, fault.lift)

    async def stall_a_watch(self):
        (await self.leader()).proxy.silence(self.rng.choice(WATCHED))

    async def tear_a_watch(self):
        (await self.leader()).proxy.tear(self.rng.choice(WATCHED))

    async def _answer(self, status):
        proxy = (await self.leader()).proxy
        self._armed.append(proxy.fail(*self.rng.choice(WRITES), status=status))

    async def answer_409(self):
        await self._answer(409)

    async def answer_429(self):
        await self._answer(429)

    async def answer_500(self):
        await self._answer(500)

    async def lose_a_reply(self):
        self._armed.append((await self.leader()).proxy.lose_reply(*self.rng.choice(WRITES)))

    async def rotate_token(self):
        for replica in self.replicas:
            replica.set_token(f"token-{self.rng.random()}")

    async def add_undecodable_job(self):
        """The API server accepts the year 0, and Python has none."""
        name = f"undecodable-{self.injected['add_undecodable_job']}"
        job = job_document(short(suspend=True), name, namespace=self.namespace)
        counts = dict.fromkeys(
            ["attempt", "retryCount", "disruptionCount", "gpus", "observedGeneration"], 0
        )
        status = {"status": {"phase": "Pending", "startTime": "0000-01-01T00:00:00Z", **counts}}
        options = {"namespace": self.namespace, "subresource": "status"}
        await insist(lambda: self.client.create(GPUJOBS, job))
        await insist(lambda: self.client.patch(GPUJOBS, name, status, **options))
