"""What `run` says of a job goes by the status's data, whatever its sentences are."""

import click
import msgspec

from gpujob import GpuJob
from gpujob.sdk import Narrator, state
from tests.support.specs import job_document, short

COUNTERS = dict.fromkeys(
    ["attempt", "retryCount", "disruptionCount", "gpus", "observedGeneration"], 0
)


def told(*moments):
    """The lines for these statuses, each given with its time."""
    narrator, lines = Narrator(msgspec.convert(job_document(short()), GpuJob), 0), []
    for now, status in moments:
        document = job_document(short()) | {"status": COUNTERS | status}
        narrator.see(msgspec.convert(document, GpuJob), now)
        lines += map(click.unstyle, narrator.news(now))
    return lines


def pending(reason, message):
    return {"phase": "Pending", "waiting": {"reason": reason}, "message": message}


def test_a_routine_wait_is_news_only_once_it_has_lasted():
    routine = pending("Starting", "xyzzy")
    assert told((0, routine), (2, routine)) == ["job is Pending"]
    assert told((0, routine), (3, routine), (9, routine))[1:] == ["job is Pending: xyzzy"]


def test_any_other_wait_is_news_at_once():
    assert told((0, pending("OfALaterRelease", "Creating its pods"))) == [
        "job is Pending: Creating its pods"
    ]


def test_a_restart_gives_its_cause_once_and_its_wait_only_if_that_lasts():
    cause = {"reason": "PodEvicted", "pod": "p", "podReason": "Evicted", "action": "RestartJob"}
    stopping = pending("Stopping", "xyzzy") | {"phase": "Restarting", "cause": cause}
    pausing = stopping | {"waiting": {"reason": "Backoff"}, "message": "plugh"}
    assert told((0, stopping), (3, stopping), (4, pausing)) == [
        "job is Restarting: pod p was evicted",
        "job is Restarting: pod p was evicted; waiting for its pods to stop",
    ]


def test_no_state_names_its_phase_twice():
    def state_of(phase, reason, **cause):
        status = {"phase": phase, "reason": reason, "cause": {"reason": reason} | cause}
        document = job_document(short()) | {"status": COUNTERS | status}
        return state(msgspec.convert(document, GpuJob))

    assert state_of("Restarting", "Scaled") == "Restarting: every pod depends on the job's size"
    idle = "nobody used it and nothing computed for 1h"
    assert state_of("Aborting", "Idle", timeout="1h") == f"Suspending: {idle}"
    assert state_of("Aborted", "Idle", timeout="1h") == f"Suspended: {idle}"


def test_a_status_of_the_first_release_shows_its_message():
    creating = {"phase": "Pending", "message": "Creating its pods"}
    stuck = {"phase": "Pending", "message": "Pod job cannot be placed: no room"}
    failed = {"phase": "Failed", "message": "Ran past activeDeadlineSeconds (9)"}
    assert told((0, creating), (1, stuck), (4, stuck), (9, failed)) == [
        "job is Pending",
        "job is Pending: Pod job cannot be placed: no room",
        "job is Failed: Ran past activeDeadlineSeconds (9)",
    ]
