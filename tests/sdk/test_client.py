"""The clients against a whole local cluster."""

import asyncio
import gc
import inspect
import json
import pickle
import signal
import threading
import time
import warnings

import pytest

import gpujob
from gpujob.api.validation.crd import crd
from gpujob.kube import Unreachable
from tests.support.commands import User, eventually, script
from tests.support.control_plane import start_control_plane
from tests.support.specs import job_document, task
from tests.support.stage import install_crd

SLEEPER = gpujob.job(["sh", "-c", "echo up; exec sleep 600"], name="job")


def test_both_clients_have_the_same_methods():
    def methods(kind):
        found = inspect.getmembers(kind, inspect.isfunction)
        return {name: inspect.signature(f) for name, f in found if not name.startswith("_")}

    assert methods(gpujob.Client) == methods(gpujob.AsyncClient)


async def test_a_failure_raises_its_first_cause_even_inside_a_running_loop(client):
    job = client.submit(gpujob.job(["python", "-c", "raise KeyError('lr')"], name="job"))
    with pytest.raises(gpujob.JobFailed, match="job is Failed") as caught:
        client.wait(job)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.exit_code, error.failure.pod) == (1, "job")
    assert "KeyError: 'lr'" in str(error)
    assert client.failures("job") == (error.failure,)
    assert client.why(job).first_cause == error.failure


def test_watch_ends_with_the_job(client):
    versions = list(client.watch(client.submit(script("true"))))
    assert [v.status.phase for v in versions if v.status].count(gpujob.Phase.SUCCEEDED) == 1
    assert versions[-1] == client.wait("job", timeout=0)


def test_a_namesake_is_another_job(client):
    first = client.submit(script("true", suspend=True))
    with pytest.raises(gpujob.JobExists):
        client.submit(first)
    versions = client.watch(first)
    next(versions)
    client.delete(first)
    second = client.submit(first)
    for method in client.get, client.resume, client.delete, lambda _: list(versions):
        with pytest.raises(gpujob.JobNotFound, match="was deleted"):
            method(first)
    assert [job.uid for job in client.list()] == [second.uid]


def test_a_timeout_says_why_the_job_waits(client):
    job = client.wait(client.submit(script("true", suspend=True)), until="Aborted")
    with pytest.raises(TimeoutError, match="job is Suspended"):
        client.wait(job, timeout=0.05)


def test_a_volcano_job_is_converted_and_another_kind_is_refused(client):
    volcano = job_document({"tasks": [task("worker")]}) | {
        "apiVersion": "batch.volcano.sh/v1alpha1",
        "kind": "Job",
    }
    assert client.submit(volcano, dry_run=True).kind == "GpuJob"
    assert client.list() == []
    with pytest.raises(gpujob.InvalidJob, match="apiVersion and kind"):
        client.submit(volcano | {"apiVersion": "example.com/v1"})


def test_an_update_that_meets_a_conflict_loses_neither_change(client, user):
    job = client.wait(client.submit(script("true", suspend=True, maxRetry=0)), until="Aborted")
    seen = []

    def add_one(spec):
        if not seen:
            user.kubectl("patch", "gj", "job", "--type=merge", '-p={"spec":{"maxRetry":10}}')
        seen.append(spec["maxRetry"])
        spec["maxRetry"] += 1

    assert client.update(job, add_one).spec.max_retry == 11
    assert seen[:2] == [0, 10]
    assert client.update(job, lambda spec: spec.pop("maxRetry")).spec.max_retry is None


def test_a_lost_reply_does_not_repeat_an_action(proxied, proxy):
    job = proxied.wait(proxied.submit(SLEEPER), until="Running")
    stored = proxy.lose_reply("patch", "gpujobs", where=lambda request: request.status == 200)
    proxied.restart(job)
    assert stored.hits == 1
    assert proxied.wait(job, until="Running").status.attempt == 1

    proxy.lose_reply("patch", "gpujobs", where=lambda request: request.status == 200)
    with pytest.raises(Unreachable):
        proxied.update(job, lambda spec: spec.update(maxRetry=spec.get("maxRetry", 0) + 1))
    assert proxied.get(job).spec.max_retry == 1


@pytest.mark.usefixtures("programs")
@pytest.mark.slow
def test_fields_of_a_newer_release_survive(tmp_path):
    definition = json.loads(json.dumps(crd()))
    spec = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    for holder in spec, spec["properties"]["tasks"]["items"]:
        holder["properties"]["novelty"] = {"type": "string"}
    with start_control_plane(tmp_path) as cluster:
        install_crd(cluster, definition)
        user = User(cluster, tmp_path)
        user.create(job_document({"novelty": "a", "tasks": [task("worker", novelty="b")]}))
        with gpujob.Client(kubeconfig=user.kubeconfig) as client:
            client.scale("job", 2)
        after = user.job()["spec"]
    assert (after["novelty"], after["tasks"][0]["novelty"]) == ("a", "b")
    assert after["tasks"][0]["replicas"] == 2


def test_leaving_a_stream_closes_its_connections(proxied, proxy):
    for line in proxied.logs(proxied.submit(SLEEPER), follow=True):
        assert (str(line), line.source.attempt) == ("[worker-0] up", 0)
        break
    eventually(lambda: not proxy.watching())


def test_an_interrupted_call_stops_and_leaves_the_client_usable(proxied, proxy):
    def interrupt():
        eventually(proxy.watching)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    job = proxied.submit(SLEEPER)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        proxied.wait(job)
    eventually(lambda: not proxy.watching())
    assert proxied.get(job).uid == job.uid


def test_a_client_leaves_no_thread_behind(user):
    before = set(threading.enumerate())
    with gpujob.Client(kubeconfig=user.kubeconfig) as closed:
        closed.list()
    gpujob.Client(kubeconfig=user.kubeconfig).list()
    exec("kept = new(kubeconfig=at); kept.list()", {"new": gpujob.Client, "at": user.kubeconfig})
    gc.collect()
    assert set(threading.enumerate()) <= before
    with pytest.raises(gpujob.JobError, match="closed"):
        closed.list()


def test_a_client_closed_at_any_moment_leaves_no_socket_open(user):
    async def close_after(turns):
        async with gpujob.AsyncClient(kubeconfig=user.kubeconfig) as client:
            watching = asyncio.ensure_future(client.wait("job"))
            for _ in range(turns):
                time.sleep(0.001)  # The server goes on, and the loop does not.
                await asyncio.sleep(0)
            watching.cancel()
            await asyncio.wait([watching])

    user.create(script("true", suspend=True))
    gc.collect()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResourceWarning)
        for turns in range(50):
            asyncio.run(close_after(turns))
        gc.collect()
    assert [str(warning.message) for warning in caught] == []


def test_submit_all_stores_every_job_or_none(client):
    a, b, c = (script("true", name, suspend=True) for name in "abc")
    told = []
    assert client.submit_all([a, b], on_submit=told.append) == told
    with pytest.raises(gpujob.JobExists) as caught:
        client.submit_all([c, b])
    assert (caught.value.name, caught.value.namespace) == ("b", client.namespace)
    assert [job.name for job in client.list()] == [job.name for job in told] == ["a", "b"]


def test_watch_all_lists_and_then_follows(client):
    job = client.submit(script("true", suspend=True))
    events = client.watch_all()
    assert [next(events).type for _ in range(3)] == ["ListStarted", "Listed", "ListComplete"]
    client.delete(job)
    assert next(event for event in events if event.type == "Deleted").job.uid == job.uid


def test_the_client_describes_summarizes_and_checks_and_is_not_fooled_by_a_namesake(client):
    job = client.submit(script("true", suspend=True))
    assert client.describe(job).job.uid == job.uid
    assert [row.name for row in client.summaries()] == ["job"]
    assert [row.name for row in next(client.top()).jobs] == ["job"]
    assert len(client.usage(by="namespace").rows) == 1
    assert {check.health for check in client.doctor()} <= {"ok", "warning"}
    client.delete(job)
    client.submit(script("true", suspend=True))
    with pytest.raises(gpujob.JobNotFound):
        client.describe(job)
