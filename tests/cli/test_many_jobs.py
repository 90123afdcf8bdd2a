"""Commands over many jobs, on an API server whose statuses the tests write."""

import asyncio
import json
from collections import Counter
from contextlib import aclosing
from datetime import timedelta

import pytest
import yaml
from click.shell_completion import ShellComplete

import gpujob
from gpujob.api.job import Job
from gpujob.api.names import GPU, JOB_LABEL
from gpujob.cli import main
from gpujob.kube import NODES, PODS, Unreachable, connect
from gpujob.sdk.insight.why import rivals
from gpujob.sdk.jobs import listing
from gpujob.sdk.jobs.reading import GPUJOBS, Target, as_job, changes
from tests.support.commands import invoke
from tests.support.proxy import Proxy
from tests.support.specs import job_document, short
from tests.support.stage import timestamp


@pytest.fixture(scope="module")
def proxy(control_plane, tmp_path_factory):
    with Proxy(control_plane.kubeconfig, tmp_path_factory.mktemp("many")) as proxy:
        yield proxy


class Desk:
    def __init__(self, proxy, namespace, client):
        self.proxy, self.namespace, self.client = proxy, namespace, client

    def call(self, work):
        async def run():
            async with connect(kubeconfig=self.proxy.kubeconfig) as kube:
                return await work(kube)

        return asyncio.run(run())

    def add(self, name, phase, spec=None, **status):
        async def work(kube):
            document = job_document(spec or short(), name, labels={"exp": "lr"})
            stored = await kube.create(GPUJOBS, document, namespace=self.namespace)
            counts = {"attempt": 0, "retryCount": 0, "disruptionCount": 0, "gpus": 0}
            known = {
                "phase": phase,
                "observedGeneration": 1,
                "revision": Job(as_job(stored)).revision,
            }
            await kube.replace(
                GPUJOBS, stored | {"status": counts | known | status}, subresource="status"
            )

        self.call(work)

    def gpujob(self, line):
        self.proxy.clear()
        return invoke(self.proxy.kubeconfig, f"-n={self.namespace}", *line.split())

    def names(self, line):
        items = json.loads(self.gpujob(f"{line} -o=json").stdout)["items"]
        return [item["metadata"]["name"] for item in items]

    @property
    def requests(self):
        return Counter(f"{request.verb} {request.resource}" for request in self.proxy.requests())


@pytest.fixture
def desk(proxy, namespace):
    with gpujob.Client(kubeconfig=proxy.kubeconfig, namespace=namespace) as client:
        desk = Desk(proxy, namespace, client)
        yield desk
        desk.gpujob("delete --all")


def test_the_requests_do_not_grow_with_the_jobs(desk):
    for number in range(8):
        desk.add(f"job-{number}", "Running")
    assert desk.gpujob("describe").stdout.count("  Running\n") == 8
    assert desk.requests == {"list gpujobs": 1, "list pods": 1}
    assert desk.gpujob("progress -l=exp=lr").exit_code == 0
    assert desk.requests == {"list gpujobs": 1, "list pods": 1}
    assert desk.gpujob("logs -l=exp=lr").exit_code == 0
    assert desk.requests == {"list gpujobs": 1, "list pods": 1}
    assert desk.gpujob("wait -l exp=lr --timeout 300ms").exit_code == 124
    assert desk.requests <= Counter({"list gpujobs": 2, "watch gpujobs": 1})
    assert desk.gpujob("delete --all").stdout.count("deleted") == 8
    late = Counter({"watch gpujobs": 1})  # `wait` may have sent it just as its time ran out.
    assert desk.requests - late == {"list gpujobs": 1, "delete gpujobs": 8}


def test_jobs_that_are_followed_share_their_lists(desk):
    for number in range(8):
        desk.add(f"job-{number}", "Succeeded")
    assert desk.gpujob("logs -f -l=exp=lr").stderr.count("is Succeeded") == 8
    watches = Counter({"watch gpujobs": 1, "watch pods": 1})
    assert desk.requests - watches == {"list gpujobs": 2, "list pods": 1}
    assert all("labelSelector" in request.query for request in desk.proxy.requests())


def test_a_job_that_loses_the_shared_label_is_not_taken_for_deleted(desk):
    for name in "abcde":
        desk.add(name, "Running")
    jobs, where = desk.client.list(), {"namespace": desk.namespace}

    async def work(kube):
        async with aclosing(changes(kube, jobs)) as news:
            for _ in jobs:
                await anext(news)
            await kube.delete(GPUJOBS, "a", **where)
            assert await anext(news) == Target(desk.namespace, "a", jobs[0].uid)
            await kube.patch(GPUJOBS, "b", {"metadata": {"labels": None}}, **where)
            return [await anext(news) for _ in "bcde"]

    assert [job.metadata.labels for job in desk.call(work)] == [{}, *[{"exp": "lr"}] * 3]


def test_an_outage_just_after_a_deletion_does_not_end_the_watch(desk):
    for name in "abcde":
        desk.add(name, "Running")
    jobs = desk.client.list()

    async def work(kube):
        real = kube.get

        async def fails_once(*_, **__):
            kube.get = real
            raise Unreachable("down")

        async with aclosing(changes(kube, jobs)) as news:
            for _ in jobs:
                await anext(news)
            kube.get = fails_once
            await kube.delete(GPUJOBS, "a", namespace=desk.namespace)
            desk.proxy.clear()
            return await anext(news)

    assert desk.call(work) == Target(desk.namespace, "a", jobs[0].uid)
    assert "list gpujobs" not in desk.requests


def test_a_long_list_is_shown_before_it_has_been_read(desk, monkeypatch):
    for name in "a", "b", "c", "much-longer":
        desk.add(name, "Failed" if name == "b" else "Succeeded")
    whole = {form: desk.gpujob(f"list -o={form}").stdout for form in ("json", "yaml", "name")}
    assert json.loads(whole["json"]) == yaml.safe_load(whole["yaml"])
    monkeypatch.setattr(listing, "FIRST_PART", 2)
    assert whole == {form: desk.gpujob(f"list -o={form}").stdout for form in whole}
    assert desk.names("list --phase succeeded") == ["a", "c", "much-longer"]
    rows = desk.gpujob("list").stdout.splitlines()
    assert [row.split()[0] for row in rows] == ["NAME", "a", "b", "c", "much-longer"]

    desk.proxy.clear()
    assert [row.name for row in next(desk.client.summaries_in_parts())] == ["a", "b"]
    assert desk.requests == {"list gpujobs": 1}

    parts = []
    summed = desk.client.usage(on_part=parts.append)
    assert [len(usage.rows) for usage in (parts[0], summed)] == [2, 4]


def test_top_does_not_wait_for_a_long_list(desk, monkeypatch):
    for name in "abc":
        desk.add(name, "Running")
    monkeypatch.setattr(listing, "FIRST_PART", 2)

    async def work():
        client = gpujob.AsyncClient(kubeconfig=desk.proxy.kubeconfig, namespace=desk.namespace)
        real, may_go_on = client.kube.pages, asyncio.Event()

        async def slow(resource, **options):
            async for page in real(
                resource, **options | {"page_size": 2 if resource is GPUJOBS else 500}
            ):
                yield page
                if resource is GPUJOBS:
                    await may_go_on.wait()

        client.kube.pages = slow
        async with client, aclosing(client.top(early=True)) as views:
            first = await anext(views)
            may_go_on.set()
            return first, await anext(view async for view in views if not view.caveats)

    first, last = asyncio.run(work())
    assert (len(first.jobs), first.caveats) == (2, ("Still reading: 2 jobs so far.",))
    assert (len(last.jobs), first.has_all_jobs, last.has_all_jobs) == (3, False, True)


def test_among_many_jobs_why_finds_rivals_by_their_pods(desk, monkeypatch):
    for name in "a", "b", "c":
        desk.add(name, "Succeeded")
    desk.add("waits", "Pending")
    monkeypatch.setattr(rivals, "_MOST_LISTED", 1)

    async def work(kube):
        pod = {
            "metadata": {"name": "waits", "labels": {JOB_LABEL: "waits"}},
            "spec": {"containers": [{"name": "job", "image": "any"}]},
        }
        await kube.create(PODS, pod, namespace=desk.namespace)
        desk.proxy.clear()
        known = await rivals.first_jobs(kube, desk.namespace)
        found = await rivals.with_those_of_pods(kube, known, [], desk.namespace)
        assert desk.requests == {"list gpujobs": 1, "list pods": 1, "get gpujobs": 1}
        await kube.delete(PODS, "waits", namespace=desk.namespace)
        return found

    jobs, are_all = desk.call(work)
    assert (len(jobs), jobs[-1].name, are_all) == (3, "waits", False)


def test_jobs_are_chosen_by_name_phase_and_time(desk):
    desk.add("done", "Succeeded", completionTime="2020-01-01T00:00:00Z")
    desk.add("failed", "Failed", completionTime=timestamp())
    desk.add("paused", "Aborted", short(suspend=True), reason="Suspended", message="Suspended")
    desk.add("running", "Running")

    assert desk.names("list running done") == ["running", "done"]
    assert desk.names("list --phase suspended,Failed") == ["failed", "paused"]
    assert desk.gpujob("list paused").stdout.splitlines()[1].split()[2] == "Suspended"
    words = ["-n", desk.namespace, "--kubeconfig", str(desk.proxy.kubeconfig), "logs", "--task"]
    offered = ShellComplete(main, {}, "gpujob", "").get_completions(words, "w")
    assert [item.value for item in offered] == ["worker"]
    assert "there is no job other" in desk.gpujob("list other").stderr
    assert desk.gpujob("usage --since 7d").stdout.split()[5::5] == [
        "failed",
        "paused",
        "running",
        "TOTAL",
    ]
    recent = desk.client.usage({"exp": "lr"}, since=timedelta(hours=1))
    assert [row.key[1] for row in recent.rows] == ["failed", "paused", "running"]
    with pytest.raises(ValueError, match="no label can be"):
        desk.client.list({"exp": "lr,team"})
    assert desk.names("delete --finished") == ["done", "failed"]
    assert desk.names("list") == ["paused", "running"]


def test_wait_accounts_for_every_job(desk):
    for name, phase in {"a": "Succeeded", "b": "Failed", "c": "Succeeded"}.items():
        desk.add(name, phase)
    result = desk.gpujob("wait -l exp=lr -o=json")
    assert (result.exit_code, len(json.loads(result.stdout)["items"])) == (1, 3)
    assert [job.name for job in desk.client.wait(("c", "a"), until="succeeded")] == ["c", "a"]
    with pytest.raises(gpujob.JobFailed, match="b is Failed"):
        desk.client.wait(["a", "b"])
    assert list(desk.client.logs("a", tasks="worker", ranks=0)) == []

    desk.add("paused", "Aborted", short(suspend=True), reason="Suspended")
    assert desk.gpujob("wait paused --for suspended").stdout == "paused is Suspended\n"
    assert "Waiting until it is resumed" in desk.gpujob("wait paused --timeout 0").stderr


@pytest.fixture
def four_gpus(desk):
    """Tainted, so that they are nothing to other tests' jobs."""
    name = desk.namespace
    node = {
        "metadata": {"name": name, "labels": {"desk": name}},
        "spec": {"taints": [{"key": "desk", "effect": "NoSchedule"}]},
        "status": {
            "allocatable": {GPU: "4", "pods": "99"},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }
    desk.call(lambda kube: kube.create(NODES, {"apiVersion": "v1", "kind": "Node", **node}))
    desk.call(lambda kube: kube.patch(NODES, name, {"spec": node["spec"]}))  # It is born not-ready.
    yield {"nodeSelector": {"desk": name}, "tolerations": [{"operator": "Exists"}]}
    desk.call(lambda kube: kube.delete(NODES, name))


def test_a_running_job_is_not_killed_for_a_size_that_cannot_fit(desk, four_gpus):
    task = {
        "name": "worker",
        "replicas": 2,
        "pending": 0,
        "running": 2,
        "succeeded": 0,
        "failed": 0,
    }
    desk.add("job", "Running", short(2, 1, plugins={"pytorch": []}, **four_gpus), tasks=[task])

    refused = desk.gpujob("scale job --replicas 6")
    assert refused.exit_code == 1
    assert "6 pods with 6 GPUs would not fit" in refused.stderr
    with pytest.raises(gpujob.ActionRefused, match="force=True"):
        desk.client.update("job", lambda spec: spec.update(gpus=8))
    assert desk.client.get("job").metadata.generation == 1

    for flags in "--replicas 3", "--replicas 6 --force":
        scaled = desk.gpujob(f"scale job {flags}")
        assert scaled.exit_code == 0, scaled.stderr
        assert "restarts its 2 running pods" in scaled.stderr


def test_only_a_job_that_is_over_is_replaced(desk):
    desk.add("running", "Running")
    desk.add("failed", "Failed")
    run = "run -d --image example/image:1 --name"
    assert "add --replace" in desk.gpujob(f"{run} failed").stderr
    assert "terminate it first" in desk.gpujob(f"{run} running --replace").stderr
    assert "use another name" in desk.gpujob(f"{run} failed --replace --volume a:/a").stderr

    old = desk.client.get("failed")
    changes = "--plugin pytorch --env A=1 --memory 1Gi --workdir /app --label try=2"
    assert desk.gpujob(f"{run} failed --replace {changes}").exit_code == 0
    new = desk.client.get(old)
    assert (list(new.spec.plugins), new.metadata.labels["try"]) == (["pytorch"], "2")
    assert Job(new).revision != old.status.revision
    assert desk.gpujob(f"{run} fresh --replace").exit_code == 0
