import pytest

from gpujob.kube import NODES, Resource
from gpujob.runtime import Key, Owner, Store, owned_by
from tests.runtime.helpers import Item

JOBS = Resource("batch/v1", "Job", "jobs")


@pytest.fixture
def store():
    return Store({"colour": lambda item: item.colour.split()})


def test_records_are_found_by_namespace_and_name(store):
    here, there = Item("here", "a"), Item("there", "a")
    store.put(here)
    store.put(there)
    assert store.get(Key("there", "a")) is there
    assert store.get(Key("here", "b")) is None
    assert (len(store), list(store)) == (2, [here, there])


def test_an_index_follows_changes(store):
    old, new = Item(colour="red green green"), Item(colour="green blue")
    assert store.put(old) is None
    assert store.put(new) is old
    assert [store.by_index("colour", c) for c in ("red", "green", "blue")] == [[], [new], [new]]
    assert store.remove(Key("default", "a")) is new
    assert store.remove(Key("default", "a")) is None
    assert store.by_index("colour", "green") == []


def test_what_was_read_outlasts_later_changes(store):
    item = Item(colour="red")
    store.put(item)
    everything, red = iter(store), store.by_index("colour", "red")
    store.remove(Key("default", "a"))
    assert list(everything) == red == [item]


@pytest.mark.parametrize(
    ("resource", "owner", "keys"),
    [
        (JOBS, Owner("batch/v1", "Job", "j", "1"), [Key("default", "j")]),
        (JOBS, Owner("batch/v2", "Job", "j", "1"), [Key("default", "j")]),
        (JOBS, Owner("batch.volcano.sh/v1", "Job", "j", "1"), []),
        (JOBS, Owner("batch/v1", "CronJob", "j", "1"), []),
        (JOBS, None, []),
        (NODES, Owner("v1", "Node", "n", "1"), [Key("", "n")]),
    ],
)
def test_an_owner_is_matched_by_group_and_kind(resource, owner, keys):
    assert list(owned_by(resource)(Item(owner=owner))) == keys
