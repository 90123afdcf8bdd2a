"""What a status says of whether a job has run, and of when its attempt began."""

from msgspec.structs import replace

from gpujob.api.facts.phases import has_run
from gpujob.sdk.insight.reports.timeline import spans
from tests.lifecycle.world import START, World
from tests.support.specs import short


def test_a_job_that_ends_between_two_passes_has_run():
    world = World(short())
    assert not has_run(world.stored)
    world.at_once(world.start, lambda: world.succeed("job"))
    assert (world.phase, world.status.running_time) == ("Succeeded", None)
    assert has_run(world.stored)


def test_a_resumed_job_has_run_only_if_it_ran_before():
    for ran in False, True:
        world = World(short(2))
        (world.start() if ran else world).edit(suspend=True).reap().edit(suspend=False)
        assert (world.status.attempt, has_run(world.stored)) == (1, ran)


def test_a_new_run_has_not_run_whatever_the_last_one_did():
    world = World(short(2)).start().fail("worker-0").reap()
    assert has_run(world.stored)
    assert not has_run(world.edit(image="other").reap().stored)


def test_an_attempt_keeps_its_start_when_it_ends():
    world = World(short(after=[{"job": "other"}]), settle=False)
    metadata = replace(world.stored.metadata, creation_timestamp=START)
    world.stored = replace(world.stored, metadata=metadata)
    world.at_once().wait(60).edit(suspend=True)
    assert spans(world.stored, world.now)[0].start == START
    assert spans(world.edit(suspend=False).stored, world.now)[0].start == START
