"""The numbers that `progress` reads from logs, and those that it must not."""

import io
import math
from datetime import UTC, datetime, timedelta

import pytest

from gpujob.api.facts.progress_lines import read_line
from gpujob.cli.screens.progress import progress_screen, write_csv
from gpujob.inpod.supervisor import protocol
from gpujob.sdk.insight import Progress
from gpujob.sdk.insight.progress.tracker import MOST_POINTS, Tracker

START = datetime(2030, 1, 1, tzinfo=UTC)


def track(*lines):
    """One line every ten seconds."""
    tracker = Tracker()
    for number, line in enumerate(lines):
        for reading in read_line(line):
            tracker.add(START + timedelta(seconds=10 * number), reading)
    return tracker


def bar(step, total, title="", rest="1.50it/s"):
    return f"{title}{100 * step // total:3}%|██▍  | {step}/{total} [00:30<1:02:03, {rest}]"


@pytest.mark.parametrize(
    ("line", "step", "total", "metrics"),
    [
        ("step 100  loss 2.620", 100, None, {"loss": 2.62}),
        ("step=7 loss=1e-3,val/acc=.5 took 5ms at 12:30", 7, None, {"loss": 0.001, "val/acc": 0.5}),
        ("Epoch [1/5], Step [1,200/10,000], Loss: 0.25", 1200, 10000, {"Loss": 0.25}),
        ("iter 3: loss 4.5, tokens: 1,234.5, v=1.2.3", 3, None, {"loss": 4.5}),
        ("loss=tensor(0.5, device='cuda:0')", None, None, {"loss": 0.5}),
        ('{"step": 2, "max_steps": 9, "eval": {"f1": 1}, "ok": true}', 2, 9, {"eval/f1": 1}),
        (
            "{'loss': '4.1', 'learning_rate': '5e-05', 'epoch': '0.1'}",
            None,
            None,
            {"loss": 4.1, "learning_rate": 5e-05},
        ),
        ("{'loss': inf, 'step': 4}", 4, None, {"loss": math.inf}),
        (
            bar(45, 100, "Epoch 3: ", "9it/s, v_num=0, train_loss=0.12"),
            45,
            100,
            {"train_loss": 0.12},
        ),
        (
            "Epoch 1/1  ━━━━━━ 8/8 0:00:01 • 0:00:00 7.9it/s v_num: 0.000 loss: 0.3",
            8,
            8,
            {"loss": 0.3},
        ),
    ],
)
def test_a_line_gives_the_numbers_that_it_has(line, step, total, metrics):
    [reading] = read_line(line)
    assert (reading.step, reading.total, reading.metrics) == (step, total, metrics)


@pytest.mark.parametrize(
    "line",
    [
        "ValueError: loss is NaN at step 3",
        "listening on port=8080 with workers: 4",
        '  File "loss.py", line 88, in step',
        "saving a checkpoint at every step 1000",
        bar(665, 665, "config.json: ", "1.2MB/s"),
        bar(3, 4, "Validation DataLoader 0: "),
        "{" * 3000 + "}",
        "loss=1 " * 1000,
    ],
    ids=range(8),
)
def test_other_numbers_are_not_progress(line):
    assert not list(read_line(line))


def test_trainers_metrics_get_the_step_of_its_bar_and_its_evaluation_does_not_count():
    tracker = track(
        *(bar(2, 2), bar(10, 100), "{'loss': '3', 'epoch': '0.1'}", bar(1, 2), bar(2, 2)),
        *(bar(20, 100), "{'loss': '2', 'epoch': '0.2'}", '{"batch_size": 8}'),
    )
    assert (tracker.step, tracker.total, tracker.seconds_left()) == (20, 100, 3723)
    assert {n: [(p.step, p.value) for p in c] for n, c in tracker.curves().items()} == {
        "loss": [(10, 3), (20, 2)]
    }


def test_a_value_that_a_bar_goes_on_showing_counts_once():
    states = ((1, 0.28), (2, 0.28), (2, 0.12), (3, 0.12))
    tracker = track(*(bar(step, 4, "Epoch 0: ", f"9it/s, loss={loss}") for step, loss in states))
    assert [(p.step, p.value) for p in tracker.curves()["loss"]] == [(1, 0.28), (2, 0.12)]
    assert tracker.counts_one_epoch


def test_what_the_supervisor_logs_is_no_metric():
    first, second = (protocol.mark({"attempt": n, "started": True}) for n in (0, 1))
    stacks = protocol.stacks_line(1, [])
    tracker = track(first, stacks, f"step 1 loss=2{second}", second, stacks)
    assert [*tracker.curves()] == ["loss"]


def test_the_time_left_needs_a_total_and_a_pace():
    assert track("step 10 loss 1", "step 20 loss 1").seconds_left() is None
    assert track("step 10/100").seconds_left() is None
    assert track("step 90/100", "step 10/100", "step 20/100").seconds_left() == 80


def test_a_long_curve_is_thinned_to_points_that_were_printed():
    points = track(*(f"step {n} loss {n}" for n in range(4321))).curves()["loss"]
    assert MOST_POINTS / 2 <= len(points) <= MOST_POINTS
    assert (points[0].step, points[-1].step) == (0, 4320)
    assert all(point.step == point.value for point in points)


def job(name, lr, *losses):
    curves = track(*(f"step {n} loss {loss}" for n, loss in enumerate(losses))).curves()
    return Progress("ns", name, "Running", {"lr": lr}, "p", len(losses), 9, metrics=curves)


def test_a_sweep_is_one_table_and_a_job_a_chart():
    jobs = [job("s-10", "1", 1, "nan"), job("s-9", "0.1", 8, 4, 1), Progress("ns", "x", None, {})]
    assert [line.plain.split() for line in progress_screen(jobs, None)][2:] == [
        ["s-9", "0.1", "Running", "3/9", "-", "1", "█▄▁"],
        ["s-10", "1", "Running", "2/9", "-", "nan", "▁"],
    ]
    chart = [line.plain.rstrip() for line in progress_screen(jobs[1:2], 80)]
    assert (chart[3:5], chart[-1]) == (["loss  1", "8 │█"], "1 │██▁")


def test_a_parameter_stays_text_in_a_spreadsheet():
    write_csv([job("a", "=cmd()", 2), job("b", "-1", 3)], text := io.StringIO())
    assert [row.split(",")[1] for row in text.getvalue().splitlines()] == ["lr", "'=cmd()", "-1"]
