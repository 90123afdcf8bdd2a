"""Which nodes all jobs avoid."""

from datetime import timedelta

import pytest

from gpujob.api.facts.node_faults import Fault, NodeFaults, faults_of, latest
from tests.lifecycle.world import START, World
from tests.support.specs import short

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"


def avoided(blames, node_count=100, hours=0):
    """Each blame is a node, a job, and its hour."""
    faults = [
        Fault(START + timedelta(hours=hour), node, "NodeLost", f"ns/{job}", job)
        for node, job, hour in blames
    ]
    memory = NodeFaults.read(NodeFaults(latest(faults, START), node_count).manifest())
    return [node.name for node in memory.avoided(START + timedelta(hours=hours))]


def test_a_node_is_avoided_only_once_it_has_broken_two_different_jobs():
    assert avoided([("x", "a", 0), ("x", "a", 1), ("y", "a", 2), ("y", "b", 3)]) == ["y"]


@pytest.mark.parametrize(("node_count", "nodes"), [(9, ""), (10, "y"), (19, "y"), (20, "yx")])
def test_at_most_a_tenth_are_avoided_and_the_worst_come_first(node_count, nodes):
    blames = [("x", job, 1) for job in "ab"] + [("y", job, 0) for job in "abc"]
    assert avoided(blames, node_count) == list(nodes)


def test_each_fault_counts_for_a_day():
    blames = [("x", "a", 0), ("x", "b", 10)]
    assert (avoided(blames, hours=23), avoided(blames, hours=24)) == (["x"], [])


@pytest.mark.parametrize("text", ["", "{", "[]", '{"faults": [{"node": 1}]}'])
def test_a_spoilt_config_map_avoids_nothing(text):
    assert NodeFaults.read({"data": {"faults.json": text}}) == NodeFaults()


@pytest.mark.parametrize(
    ("message", "nodes", "blamed"),
    [("KeyError: 1", "xxx", ""), (ECC, "xy", "xy"), (ECC, "xxx", "x"), (ECC, "xyz", "")],
)
def test_a_fault_that_follows_the_script_blames_no_node(message, nodes, blamed):
    world = World(short(maxRetry=9))
    for node in nodes:
        world.wait(10).start().change("job", node=node).fail("job", message=message).reap()
    assert len(world.status.failures) == len(nodes)
    assert {fault.node for fault in faults_of(world.stored)} == set(blamed)
