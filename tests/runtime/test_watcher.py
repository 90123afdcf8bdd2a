import asyncio
from contextlib import asynccontextmanager

import pytest

from gpujob.kube import Forbidden, NotFound, Resource, Unreachable
from gpujob.runtime import Changed, Deleted, ListComplete, Listed, ListStarted
from tests.runtime.helpers import running, take, until


@asynccontextmanager
async def following(watcher, proxy):
    """A queue of the events after the first list, once the watch is open."""
    events = asyncio.Queue()

    async def consume():
        async for event in watcher:
            events.put_nowait(event)

    async with running(consume()):
        while await take(events, 1) != [ListComplete()]:
            pass
        await until(proxy.watching)
        yield events


def summary(events):
    return [(type(event), event.record.name, event.record.colour) for event in events]


async def test_a_list_is_followed_by_the_changes_after_it(items):
    first = await items.put("a", "red")
    events = aiter(items.watcher())
    assert [await anext(events) for _ in range(3)] == [ListStarted(), Listed(first), ListComplete()]
    await items.put("b", "red")
    await items.put("a", "blue")
    await items.delete("a")
    changes = summary([await anext(events) for _ in range(3)])
    await events.aclose()
    assert changes == [(Changed, "b", "red"), (Changed, "a", "blue"), (Deleted, "a", "blue")]


async def test_a_long_list_comes_in_pages(items, proxy):
    made = await asyncio.gather(*(items.put(f"item-{number}") for number in range(501)))
    _, *listed, _ = await items.watcher().relist()
    assert {event.record for event in listed} == set(made)
    assert len(proxy.requests("list")) == 2


async def test_an_object_that_leaves_the_selection_is_deleted(items, proxy):
    watcher = items.watcher(label_selector="colour=red", field_selector="metadata.name!=b")
    async with following(watcher, proxy) as events:
        await items.put("b", "red")
        await items.put("a", "red")
        await items.put("a", "blue")
        assert summary(await take(events, 2)) == [(Changed, "a", "red"), (Deleted, "a", "red")]


@pytest.mark.parametrize("fault", ["cut", "silence"])
async def test_a_broken_watch_resumes_with_nothing_lost_or_repeated(items, proxy, fault):
    async with following(items.watcher(silence=2), proxy) as events:
        await items.put("a")
        await take(events, 1)
        getattr(proxy, fault)()
        await items.put("b")
        await items.delete("a")
        assert summary(await take(events, 2)) == [(Changed, "b", ""), (Deleted, "a", "")]
    assert len(proxy.requests("watch")) >= 2
    assert len(proxy.requests("list")) == 1


async def test_an_expired_version_brings_a_list_with_the_deletions_missed(items, proxy, caplog):
    gone, kept, replaced = [await items.put(name) for name in ("gone", "kept", "replaced")]
    async with following(items.watcher(), proxy) as events:
        proxy.silence()
        await items.delete("gone")
        await items.delete("replaced")
        namesake = await items.put("replaced")
        proxy.fail("watch", status=410)
        proxy.cut()
        assert await take(events, 6) == [
            ListStarted(),
            Deleted(gone),
            Deleted(replaced),
            Listed(kept),
            Listed(namesake),
            ListComplete(),
        ]
    assert "HTTP 410" not in caplog.text  # It is routine.


async def test_a_first_list_that_fails_is_raised(items, proxy):
    with pytest.raises(NotFound, match="CRD"):
        await anext(aiter(items.watcher(Resource("example.com/v1", "Absent", "absents"))))
    with proxy.fail("list", status=403), pytest.raises(Forbidden):
        await anext(aiter(items.watcher()))
    with proxy.fail("list", status=None, times=9), pytest.raises(Unreachable):
        await anext(aiter(items.watcher()))


async def test_a_later_outage_is_retried_and_logged_once(items, proxy, caplog):
    async with following(items.watcher(), proxy) as events:
        outage = proxy.fail(status=503, times=3)
        proxy.cut()
        item = await items.put("a")
        assert await take(events, 3) == [ListStarted(), Listed(item), ListComplete()]
    assert outage.hits == 3
    assert caplog.text.count("HTTP 503") == 1


async def test_an_unreadable_object_is_absent_and_affects_no_other(items, proxy, caplog):
    await items.put("bad", "unreadable")
    good = await items.put("good")
    async with following(items.watcher(), proxy) as events:
        await items.delete("bad")
        await items.put("good", "unreadable")
        mended = await items.put("good", "red")
        assert await take(events, 2) == [Deleted(good), Changed(mended)]
    assert f"{items.key('bad')}: ValueError('no such colour')" in caplog.text


async def test_a_bookmark_moves_the_version_past_what_the_selector_hides(items, proxy):
    # The server sends a bookmark shortly before it ends a watch.
    watcher = items.watcher(label_selector="colour=red", silence=4)
    async with following(watcher, proxy) as events:
        hidden = await items.put("a", "blue")
        await until(lambda: int(watcher.resource_version) >= int(hidden.resource_version))
        assert events.empty()
    assert len(proxy.requests("list")) == 1
