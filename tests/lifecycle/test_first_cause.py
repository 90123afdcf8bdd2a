import pytest

from gpujob.lifecycle.tracebacks import read_crash_report
from tests.lifecycle.world import World
from tests.support.specs import short

LOST_PEER = "RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer [10.0.0.7]:80"
RESET = "Connection reset by peer"


def traceback(exception, rank=None):
    lines = ["Traceback (most recent call last):", '  File "t.py", line 9, in main', "    f()"]
    return "".join(f"{'' if rank is None else f'[rank{rank}]: '}{x}\n" for x in [*lines, exception])


def torchrun_report(rank, code=1):
    return traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ") + (
        "====\nt.py FAILED\nRoot Cause (first observed failure):\n[0]:\n  host      : a\n"
        f"  rank      : {rank} (local_rank: 1)\n  exitcode  : {code} (pid: 12)\n====\n"
    )


@pytest.mark.parametrize(
    ("log", "exception", "rank", "lost_a_peer"),
    [
        ("step 1\nstep 2\n", "", None, False),
        (traceback("ValueError: NaN"), "ValueError: NaN", None, False),
        (traceback("mine.Diverged: NaN") + "bye\n", "mine.Diverged: NaN", None, False),
        (traceback("ValueError: NaN", 5), "ValueError: NaN", 5, False),
        (traceback(LOST_PEER, 2), LOST_PEER, 2, True),
        (f"terminate called\n  what(): {RESET}\n", RESET, None, True),
        ("Connection refused, retrying\n" + traceback("KeyError: 1"), "KeyError: 1", None, False),
        (traceback("ValueError: NaN", 5) + torchrun_report(5), "ValueError: NaN", 5, False),
        (traceback(LOST_PEER, 4) + torchrun_report(4), LOST_PEER, 4, True),
        (
            traceback(LOST_PEER, 4) + traceback("OSError: full", 5) + torchrun_report(4),
            "OSError: full",
            5,
            False,
        ),
        (traceback(LOST_PEER, 4) + torchrun_report(5), "", 5, False),
        (traceback("ImportError: no") + torchrun_report(0), "ImportError: no", 0, False),
    ],
)
def test_a_log_gives_its_exception_its_rank_and_whether_a_peer_was_lost(
    log, exception, rank, lost_a_peer
):
    found = read_crash_report(log)
    assert (found.exception, found.rank, found.lost_a_peer) == (exception, rank, lost_a_peer)


def test_an_excerpt_cannot_drive_a_terminal():
    assert read_crash_report("\x1b[31mred\x1b[0m\x07\x9b\n").excerpt == "red\n"


def test_the_cause_is_blamed_even_if_its_victims_die_first():
    world = World(short(3)).start().fail("worker-0", message=traceback(LOST_PEER, 0)).wait(2)
    assert world.phase == "Running"
    world.fail("worker-2", code=3, message=traceback("ValueError: NaN", 2))
    (failure,) = world.status.failures
    assert (failure.pod, failure.exit_code, failure.rank) == ("job-worker-2", 3, 2)


@pytest.mark.parametrize("second_container", [False, True])
def test_a_victim_waits_though_its_pod_is_still_called_running(second_container):
    world = World(short(2)).start()
    world.change("worker-0", is_busy=second_container)
    world.fail("worker-0", message=LOST_PEER, phase="Running").wait(2).fail("worker-1", code=3)
    assert [failure.pod for failure in world.status.failures] == ["job-worker-1"]


def test_an_eviction_that_shows_late_still_spends_no_retry():
    world = World(short(2)).start().fail("worker-0", message=LOST_PEER).wait(2).evict("worker-1")
    assert world.counts == (1, 0, 1)


def test_a_lost_connection_with_no_other_cause_is_a_failure():
    assert World(short(2)).start().fail("worker-0", message=LOST_PEER).wait(5).phase == "Failed"


def test_ties_are_reported():
    world = World(short(4)).start()
    world.at_once(lambda: world.fail("worker-1", "worker-2").wait(1).fail("worker-0"))
    (failure,) = world.status.failures
    assert (failure.pod, failure.tied_with) == ("job-worker-1", ("job-worker-2",))


def test_a_tie_that_is_reported_late_is_added_but_not_a_pod_that_we_killed():
    world = World(short(4)).start().fail("worker-1").fail("worker-2").fail("worker-0", code=143)
    world.wait(1).fail("worker-3")
    assert [(f.pod, f.tied_with) for f in world.status.failures] == [
        ("job-worker-1", ("job-worker-2",))
    ]


def test_a_progress_bar_shows_its_last_state():
    assert read_crash_report("10%\r20%\r\ndone\n").excerpt == "20%\ndone\n"
