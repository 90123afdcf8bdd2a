"""An attempt's GPU time is split by the steps that its log shows, and the rest is unknown."""

import asyncio
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from msgspec.structs import asdict

from gpujob.api.facts.gpu_time import find_steps, with_split
from gpujob.api.progress.lines import shows_a_step
from gpujob.api.progress.steps import steps_in
from gpujob.api.types.gpu_seconds import EndedAttempt, GpuSeconds
from gpujob.inpod.supervisor import protocol

START = datetime(2030, 1, 1, tzinfo=UTC)
PARTS = ("startup", "useful", "repeated", "recovery", "hangs", "stepless")


def at(seconds):
    return START + timedelta(seconds=seconds)


def log(lines):
    return "".join(f"{at(seconds).isoformat()} {text}\n" for seconds, text in lines).encode()


def training(first, last, begins=10, every=1, line="step {}/9000 loss 1".format):
    """A step takes a second."""
    return [(begins + n - first, line(n)) for n in range(first + every, last + 1, every)]


def bar(step):
    return f"\r 1%|█| {step}/100 [{step // 60:02}:{step % 60:02}<00:01, 1it/s]"


def split(*attempts):
    """The parts of attempts that each hold 2 GPUs, given as log parts, seconds and ending."""
    time, follows_fault = GpuSeconds(0, 0), False
    for number, (parts, seconds, ending) in enumerate(attempts):
        is_fault, stall = ending in ("crash", "stall"), 20 * (ending == "stall")
        times = START, at(seconds)
        ended = EndedAttempt(number, 0, *times, 2, 2 * seconds, follows_fault, is_fault, stall)
        found = steps_in([*map(log, parts)], number, *times) or "none" if parts else "unread"
        time, follows_fault = with_split(time, ended, found), is_fault
    assert time.lost == time.repeated + time.recovery + time.hangs
    return {part: value / 2 for part, value in asdict(time).items() if part in PARTS and value}


def test_a_crash_costs_the_steps_since_the_checkpoint_and_the_way_back():
    crashed, resumed = ([training(0, 103)], 114, "crash"), ([training(100, 200, 2)], 102, "")
    assert split(crashed, resumed) == {
        "startup": 10,
        "useful": 200,
        "repeated": 3.5,
        "recovery": 2.5,
    }


def test_a_start_after_a_suspension_is_no_recovery_and_a_stall_is_a_hang():
    suspended, hung = ([training(0, 50)], 60, "suspend"), ([training(50, 80)], 70, "stall")
    assert split(suspended, hung) == {"startup": 20, "useful": 80, "repeated": 0.5, "hangs": 29.5}


def test_a_job_that_starts_from_scratch_repeats_all_of_it():
    found = split(([training(0, 90)], 100, "suspend"), ([training(0, 100)], 110, ""))
    assert found == {"startup": 20, "useful": 100, "repeated": 90}


@pytest.mark.parametrize(
    "lines",
    [
        training(0, 100, every=10),
        training(0, 100, line=lambda n: f"Epoch {(n - 1) // 20} [{(n - 1) % 20 + 1}/20] loss 1"),
        training(0, 100, every=20, line=lambda n: f"Epoch {n // 20}/5 | Train Loss: 1"),
        [(11, "".join(map(bar, range(101))))],
        [(5, "Tokenizing: 100%|█| 900/900 [00:04<00:00, 9it/s]"), *training(0, 100)],
    ],
    ids=["every tenth", "within epochs", "epochs alone", "a bar on one line", "a tokenizer first"],
)
def test_however_the_steps_are_logged_they_take_the_same_time(lines):
    assert split(([lines], 110, "")) == {"startup": 10, "useful": 100}


def test_the_first_epoch_is_no_start_up_and_a_heading_is_no_finished_epoch():
    from_zero = training(0, 100, every=20, line=lambda n: f"epoch {n // 20 - 1} loss 1")
    assert split(([from_zero], 110, "")) == {"startup": 10, "useful": 100}
    headings = [(10 + 20 * n, f"Epoch {n + 1}/5") for n in range(5)]
    losses = training(0, 100, every=5, line=lambda _: "loss 1")
    lines = sorted([*losses, *headings], key=lambda line: line[0])
    assert split(([lines], 110, "")) == {"startup": 10, "useful": 100}


def test_a_resume_within_an_epoch_repeats_only_what_was_done():
    def line(n):
        return str({"loss": 1, "epoch": n / 100})

    first, second = training(0, 60, line=line), training(50, 100, line=line)
    found = split(([first], 70, "suspend"), ([second], 60, ""))
    assert found == {"startup": 20, "useful": 100, "repeated": 10}


def test_a_long_wait_in_a_queue_is_not_taken_for_a_rotated_log():
    async def read(*_):
        return [log(training(0, 100, begins=3610))]

    ended = EndedAttempt(0, 0, START, at(3710), 1, 110)
    job = SimpleNamespace(namespace="default", main_container=lambda _: {"name": "main"})
    pod = SimpleNamespace(name="job", task="worker", started=at(3600))
    steps = asyncio.run(find_steps(job, [pod], ended, read))
    time = with_split(GpuSeconds(0, 0), ended, steps)
    assert (time.startup, time.useful) == (10, 100)


def test_the_last_step_is_found_behind_the_tracebacks_of_many_ranks():
    lines = [*training(0, 500), *[(510, '  File "train.py", line 3, in main')] * 400]
    assert split(([lines], 510, "crash")) == {"startup": 10, "useful": 500}


def test_a_learning_rate_alone_shows_no_step():
    assert not shows_a_step("lr=0.1")
    assert shows_a_step("lr=0.1 loss=2.5")


def test_time_with_no_steps_is_neither_useful_nor_lost():
    assert split(([[(1, "ImportError")]], 30, "crash")) == {"stepless": 30}
    assert split(([[(1, "all done")]], 30, "")) == {}
    assert split(([[(9000, "just after a rotation")]], 9001, "crash")) == {}
    assert split(([[(1, "silent")]], 30, "stall")) == {"hangs": 20, "stepless": 10}


def test_an_attempt_with_no_steps_is_told_by_those_around_it():
    typo, lost = ([[(1, "ImportError")]], 7, "crash"), ([], 500, "crash")
    found = split(typo, ([training(0, 20)], 30, "suspend"), typo, lost)
    assert found == {"startup": 7, "useful": 20, "recovery": 10 + 7}


def test_a_long_silence_before_a_crash_may_have_been_anything():
    found = split(([training(0, 20)], 1030, "crash"))
    assert found == {"startup": 10, "useful": 20, "repeated": 0.5, "recovery": 60}


@pytest.mark.parametrize("start", [[], [[(1, "a long preamble")]]], ids=["rotated", "skipped"])
def test_steps_whose_lines_are_gone_count_at_the_pace_of_the_rest(start):
    assert split(([*start, training(0, 5000)[-300:]], 5010, "")) == {"useful": 5000}


def test_only_the_attempts_own_lines_count_in_a_pod_that_restarts_in_place():
    def started(attempt):
        return protocol.mark({"attempt": attempt, "started": True})

    lines = [*training(0, 5, 0), (6, started(1)), *training(3, 9, 6), (12.5, started(2))]
    steps = steps_in([log([*lines, (13, "step 20/9000 loss 1")])], 1, at(6), at(12.4))
    assert (steps.first, steps.last, steps.began, steps.ended) == (3, 9, at(6), at(12))
