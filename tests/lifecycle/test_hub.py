"""What becomes of a pod that its peers have lost, and which pod the others report to."""

import pytest
from msgspec.structs import replace

from tests.lifecycle.in_place_world import IN_PLACE, SupervisedWorld
from tests.support.specs import on, short


def running(**fields):
    world = SupervisedWorld(short(3, **IN_PLACE) | fields, fixed_membership=True).start()
    for number, name in enumerate(world.names):
        world.change(name, node=f"node-{number}", address=f"10.0.0.{number}")
    return world


def lose(world, name):
    world.pods[name] = world.pods[name].as_lost(world.now)
    return world.settle()


def hubs(world):
    """The address in the status, and those in the pods' orders."""
    stored = world.status.in_place and world.status.in_place.hub
    told = (pod.order.hub for pod in world.pods.values() if not pod.has_ended)
    return {hub and hub.address for hub in (stored, *told)}


@pytest.mark.parametrize(("index", "hub"), [(0, "10.0.0.1"), (1, None)])
def test_a_lost_pod_is_replaced_at_once_and_spends_no_retry(index, hub):
    world = running()
    before = world.uids()
    lose(world, f"worker-{index}")
    assert [uid == before[name] for name, uid in world.uids().items()].count(False) == 1
    assert (world.counts, world.status.avoided_nodes) == ((1, 0, 1), (f"node-{index}",))
    assert (hubs(world), world.status.in_place.lost) == ({hub}, ())
    assert {pod.order.grace for pod in world.pods.values()} == {0}, "they wait for the lost pod"


def test_the_loss_is_stored_before_the_pod_is_deleted():
    world = running()
    lost = world.pods["worker-0"] = world.pods["worker-0"].as_lost(world.now)
    plan = world.decide()
    assert (plan.status.in_place.lost, plan.force_delete) == ((lost.uid,), (lost,))
    assert (plan.delete, bool(plan.store_within)) == ((), False)


def test_the_pod_that_the_controller_hears_takes_the_hub_over_and_keeps_it():
    world = running()
    world.hear(heard_member=world.uids()["worker-2"])
    assert hubs(lose(world, "worker-0")) == {"10.0.0.2"}
    assert hubs(lose(world.start(), "worker-1")) == {"10.0.0.2"}


def test_the_hub_changes_within_an_attempt_that_goes_on():
    world = lose(running(policies=[on("PodEvicted", "RestartPod")]), "worker-0")
    assert (world.counts, hubs(world)) == ((0, 0, 1), {"10.0.0.1"})


def test_a_hub_that_has_succeeded_is_replaced_only_if_the_others_run_on():
    world = running().succeed("worker-0").wait(59)
    assert (hubs(world), world.patches) == ({None}, 0)
    assert hubs(world.wait(1)) == {"10.0.0.1"}


def test_supervisors_of_an_earlier_release_are_given_no_other_hub():
    world = running(policies=[on("PodEvicted", "RestartPod")])
    for name, pod in world.pods.items():
        world.pods[name] = replace(pod, order=replace(pod.order, version=2))
    assert (hubs(world.evict("worker-0").reap()), world.patches) == ({None}, 0)
