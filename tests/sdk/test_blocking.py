"""The blocking client, called from places where a thread of its own could deadlock."""

import asyncio
import logging
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

import gpujob
from tests.support.commands import PATIENCE, User, script


@pytest.fixture
def user(control_plane, tmp_path):
    with User(control_plane, tmp_path) as user:
        yield user


def test_a_callback_may_call_the_client_to_any_depth_and_from_any_thread(client):
    seen = []

    def submitted(job):
        client.update(job, lambda spec: spec.update(maxRetry=len(client.list())))
        with ThreadPoolExecutor() as threads:
            seen.extend(job.spec.max_retry for job in threads.map(client.get, [job]))
        seen.append(next(client.watch(job)).name)

    client.submit_all([script("true", "a"), script("true", "b")], on_submit=submitted)
    assert seen == [1, "a", 2, "b"]


def test_a_generator_of_jobs_may_call_the_client(client):
    jobs = (script("true", f"after-{len(client.list())}") for _ in range(1))
    assert [job.name for job in client.submit_all(jobs)] == ["after-0"]


def test_a_logging_handler_may_call_the_client(client, monkeypatch):
    seen, logger, real = [], logging.Logger("test"), gpujob.sdk.client.as_job

    class Handler(logging.Handler):
        def emit(self, _):
            seen.append(client.list_documents())

    logger.addHandler(Handler())
    job = client.submit(script("true"))
    monkeypatch.setattr("gpujob.sdk.client.as_job", lambda d: logger.warning("any") or real(d))
    assert client.get(job).uid == seen[0][0]["metadata"]["uid"]


def test_a_callback_reaches_the_same_cluster_after_the_kubeconfig_has_changed(client, user):
    user.kubeconfig.write_text("{}")
    seen = []
    client.submit_all([script("true")], on_submit=lambda job: seen.append(client.get(job).name))
    assert seen == ["job"]


def test_a_callback_may_exit_or_close_the_client(client):
    with pytest.raises(SystemExit):
        client.submit_all([script("true", "a")], on_submit=sys.exit)
    with pytest.raises(gpujob.JobError, match="closed"):
        client.submit_all(
            [script("true", name) for name in "bc"], on_submit=lambda _: client.close()
        )


def test_ctrl_c_returns_only_after_the_calls_clean_up(client, monkeypatch):
    cleaned = []

    async def interrupted(*_):
        try:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            await asyncio.Future()
        finally:
            await asyncio.sleep(0.01)
            cleaned.append(True)

    monkeypatch.setattr("gpujob.sdk.jobs.reading.read_document", interrupted)
    for _ in range(20):  # The signal comes at another point of the call each time.
        with pytest.raises(KeyboardInterrupt):
            client.get("job")
    assert len(cleaned) == 20


FORKS_AND_EXITS = """
import atexit, multiprocessing, os, sys, threading
atexit.register(lambda: is_parent and print("at exit", client.get("job").name, fresh()))
import gpujob

def name(_):
    return client.get("job").name

def fresh():
    with gpujob.Client() as other:
        return other.get("job").name

is_parent, client = True, gpujob.Client()
with client.live() as view:
    versions = client.watch("job")
    next(versions)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        print("pool", *pool.map(name, range(2)), flush=True)
    if not os.fork():
        is_parent = False
        try:
            next(versions)
        except gpujob.JobError as error:
            print("child", name(0), "forked" in str(error), flush=True)
        client.close()
        sys.exit()
    print("status", os.wait()[1])
    client.suspend("job")
    print("parent", next(versions).spec.suspend, len(view.summaries()))

def late():
    threading.main_thread().join()
    print("late", fresh())

threading.Thread(target=late).start()
"""


def test_it_works_after_a_fork_and_at_exit(user):
    user.create(script("true"))
    # A host's name is looked up in a pool of threads, which Python shuts down at exit.
    config = yaml.safe_load(user.kubeconfig.read_text())
    cluster = config["clusters"][0]["cluster"]
    cluster["server"] = cluster["server"].replace("127.0.0.1", "localhost")
    user.kubeconfig.write_text(yaml.safe_dump(config))
    result = subprocess.run(
        [sys.executable, "-Wignore::DeprecationWarning", "-c", FORKS_AND_EXITS],
        env=os.environ | {"KUBECONFIG": str(user.kubeconfig)},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert (result.stdout.splitlines(), result.stderr) == (
        [
            "pool job job",
            "child job True",
            "status 0",
            "parent True 1",
            "late job",
            "at exit job job",
        ],
        "",
    )
