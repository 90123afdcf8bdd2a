"""The live view and the watches that it shares, on a whole local cluster."""

import asyncio
from collections import Counter
from contextlib import aclosing

import pytest

import gpujob
from gpujob.sdk import live
from tests.support.commands import eventually, script


def requests(proxy):
    return Counter(f"{request.verb} {request.resource}" for request in proxy.requests())


def test_many_readers_share_one_watch_which_ends_with_the_last(client, proxied, proxy):
    job = client.submit(script("true", suspend=True))
    with proxied.live() as view:
        streams = [view.changes(), *(proxied.watch_all() for _ in range(3))]
        tops = [proxied.top() for _ in range(3)]
        for stream in streams:
            assert [next(stream).type for _ in range(3)] == [
                "ListStarted",
                "Listed",
                "ListComplete",
            ]
        assert {next(top).jobs[0].uid for top in tops} == {job.uid}
        client.delete(job)
        for stream in streams:
            assert next(event for event in stream if event.type == "Deleted").job.uid == job.uid
        assert view.summaries() == []
        lists = {name: n for name, n in requests(proxy).items() if name.startswith("list")}
        pings = sum(request.query.get("limit") == "1" for request in proxy.requests())
        once = (f"list {name}" for name in ("nodes", "pods", "resourceslices", "configmaps"))
        assert lists == {"list gpujobs": 1 + pings, **dict.fromkeys(once, 1)}
    del stream, streams, tops
    eventually(lambda: not proxy.watching())
    with pytest.raises(gpujob.JobError, match="only inside its `with` block"):
        view.summaries()


def test_a_view_answers_as_the_client_does_without_listing_the_cluster_again(
    client, proxied, proxy
):
    document = script("true", gpus=64)
    document["metadata"]["labels"] = {"team": "vision"}
    job = client.submit(document)
    with proxied.live("team=vision") as view:
        [row] = eventually(lambda: [row for row in view.summaries() if row.waiting])
        assert (row.labels, row.waiting.reason) == (
            {"team": "vision"},
            client.get(job).status.waiting.reason,
        )
        for _ in range(3):
            assert (
                view.why(job).findings[0].topic == client.why(job).findings[0].topic == "TooLarge"
            )
        assert requests(proxy)["list nodes"] == 1
        assert view.describe(job).ranks == client.describe(job).ranks
        assert view.usage(by="label:team") == client.usage(by="label:team")
        outside = client.submit(script("true", "outside", suspend=True))
        assert view.describe("outside").job.uid == outside.uid


@pytest.mark.slow
def test_a_watch_that_dies_without_a_sign_is_soon_replaced(client, proxied, proxy):
    with proxied.live() as view:
        assert view.summaries() == []
        eventually(lambda: proxy.watching("gpujobs"))
        proxy.silence()
        client.submit(script("true", suspend=True))
        eventually(view.summaries)
    # The server ends a sound watch a little before the client would give up on it.
    assert {watch.query["timeoutSeconds"] for watch in proxy.requests("watch")} == {"11"}


async def test_a_reader_that_falls_far_behind_gets_a_new_list(user, monkeypatch):
    monkeypatch.setattr(live, "_LONGEST_BACKLOG", 2)
    async with gpujob.AsyncClient(kubeconfig=user.kubeconfig) as client, client.live() as view:
        await client.submit(script("true", "gone", suspend=True))
        async with aclosing(view.changes()) as changes:
            while (await anext(changes)).type != "ListComplete":
                pass
            await client.delete("gone")
            await client.submit_all([script("true", name, suspend=True) for name in "ab"])
            while [row.name for row in await view.summaries()] != ["a", "b"]:
                await asyncio.sleep(0.02)
            events = [await anext(changes) for _ in range(5)]
    assert [(event.type, event.job and event.job.name) for event in events] == [
        ("ListStarted", None),
        ("Deleted", "gone"),
        ("Listed", "a"),
        ("Listed", "b"),
        ("ListComplete", None),
    ]


def losses(progress):
    return [point.value for point in progress.metrics.get("loss", ())]


def test_progress_reads_only_what_the_log_has_gained(client, proxied, proxy):
    steps = "echo step 1 loss=9; until [ -e /tmp/$HOSTNAME-go ]; do sleep 0.05; done"
    job = client.submit(script(f"{steps}; rm /tmp/$HOSTNAME-go; echo step 2 loss=8"))
    with proxied.live() as view:
        eventually(lambda: losses(view.progress(job)[0]) == [9])
        proxy.clear()
        eventually(lambda: client.get(job).status.phase == "Running")
        client.exec(job, ["sh", "-c", "touch /tmp/$HOSTNAME-go"])
        client.wait(job)
        eventually(lambda: losses(view.progress(job)[0]) == [9, 8])
        assert losses(proxied.progress(job)[0]) == [9, 8]
        reads = [request.query for request in proxy.requests() if "timestamps" in request.query]
        assert reads
        assert all("sinceTime" in query and "tailLines" not in query for query in reads)


def test_a_replaced_job_shows_none_of_its_earlier_runs_numbers(client):
    job = client.submit(script("echo step 1 loss=9; sleep 1; exit 1"))
    with pytest.raises(gpujob.JobFailed):
        client.wait(job)
    assert losses(client.progress(job)[0]) == [9]
    client.submit(script("echo no numbers yet; sleep 600"), replace=True)

    def has_started():
        [progress] = client.progress(job)
        assert losses(progress) == []
        return "no step" in progress.note

    eventually(has_started)
