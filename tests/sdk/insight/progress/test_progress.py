"""The numbers that `progress` reads from logs, and those that it must not."""

import io
import math
from datetime import UTC, datetime, timedelta

import pytest

from gpujob import JobError
from gpujob.api.progress.lines import LineReader
from gpujob.cli.screens.progress import progress_screen
from gpujob.inpod.supervisor import protocol
from gpujob.sdk.insight import Progress, write_csv
from gpujob.sdk.insight.progress.report import sorted_by
from gpujob.sdk.insight.progress.tracker import MOST_POINTS, Tracker
from tests.sdk.insight.progress.samples import SAMPLES, bar

START = datetime(2030, 1, 1, tzinfo=UTC)


def track(*lines):
    """One line every ten seconds. A number begins that attempt."""
    tracker, attempt = Tracker(), 0
    for number, line in enumerate(lines):
        if isinstance(line, int):
            attempt = line
        else:
            tracker.read(attempt, START + timedelta(seconds=10 * number), line)
    return tracker


def read_line(line):
    return LineReader().read(line)


def seconds_left(*lines):
    return track(*lines).position.seconds_left()


@pytest.mark.parametrize(("lines", "position", "metrics"), SAMPLES.values(), ids=SAMPLES)
def test_a_trainers_lines_give_its_position_and_its_metrics(lines, position, metrics):
    def fraction(count, total):
        return "/".join(f"{number:.7g}" for number in (count, total) if number is not None)

    at, curves = (tracker := track(*lines)).position, tracker.curves()
    epoch = fraction(at.epoch, at.epochs)
    assert f"{epoch}{':' * bool(epoch)}{fraction(at.step, at.total)}" == position
    last = {name: points[-1].value for name, points in curves.items()}
    assert metrics.items() <= last.items()
    assert [*last][:1] == [*metrics][:1]


@pytest.mark.parametrize(
    ("line", "step", "total", "metrics"),
    [
        ("step 100  loss 2.620", 100, None, {"loss": 2.62}),
        ("step=7 loss=1e-3,val/acc=.5 took 5ms at 12:30", 7, None, {"loss": 0.001, "val/acc": 0.5}),
        ("Epoch [1/5], Step [1,200/10,000], Loss: 0.25", 1200, 10000, {"Loss": 0.25}),
        ("iter 3: loss 4.5, tokens: 1,234.5, v=1.2.3", 3, None, {"loss": 4.5, "tokens": 1234.5}),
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
        "    loss = 0.5 * (a + b)",
        "Reducing learning rate to 0.1 after 3 epochs",
        "[3/8] Building wheel 2/4",
        "{" * 3000 + "}",
        "loss=1 " * 2000,
    ],
    ids=range(10),
)
def test_other_numbers_are_not_progress(line):
    assert not list(read_line(line))


def test_trainers_metrics_get_the_step_of_its_bar_and_its_evaluation_does_not_count():
    tracker = track(
        *(bar(2, 2), bar(10, 100), "{'loss': '3', 'epoch': '0.1'}", bar(1, 2), bar(2, 2)),
        *(bar(20, 100), "{'loss': '2', 'epoch': '0.2'}", '{"batch_size": 8}'),
    )
    at = tracker.position
    assert (at.step, at.total, at.seconds_left()) == (20, 100, 3723)
    assert {n: [(p.step, p.value) for p in c] for n, c in tracker.curves().items()} == {
        "loss": [(10, 3), (20, 2)]
    }


def test_a_value_that_a_bar_goes_on_showing_counts_once():
    states = ((1, 0.28), (2, 0.28), (2, 0.12), (3, 0.12))
    tracker = track(*(bar(step, 4, "Epoch 0: ", f"9it/s, loss={loss}") for step, loss in states))
    assert [(p.step, p.value) for p in tracker.curves()["loss"]] == [(1, 0.28), (2, 0.12)]
    assert tracker.position.counts_one_epoch


def test_what_the_supervisor_logs_is_no_metric():
    first, second = (protocol.mark({"attempt": n, "started": True}) for n in (0, 1))
    stacks = protocol.stacks_line(1, [])
    tracker = track(first, stacks, f"step 1 loss=2{second}", second, stacks)
    assert [*tracker.curves()] == ["loss"]


def test_the_time_left_needs_a_total_and_a_pace():
    assert seconds_left("step 10 loss 1", "step 20 loss 1") is None
    assert seconds_left("step 10/100") is None
    assert seconds_left("step 90/100", "step 10/100", "step 20/100") == 80
    assert seconds_left("Epoch 1/10 loss 3", "Epoch 2/10 loss 2") == 80
    assert seconds_left("eta: 1 day, 0:01:40  iter: 19  loss: 2") == 86500


@pytest.mark.parametrize(
    ("lines", "counts_one_epoch"),
    [
        (["Epoch [1/5], Step [100/600], Loss: 2"], True),
        (["Epoch 2/20", "800/800 - 6s - loss: 0.5"], True),
        (["epoch 1 step 500/5000 loss 2", "epoch 2 step 510/5000 loss 2"], False),
        (["step 90 epoch 1 loss 2", "step 10 epoch 2 loss 2"], True),
        ([bar(10, 30), "{'loss': 3, 'epoch': 1}", bar(10, 30), bar(20, 30)], False),
    ],
)
def test_steps_count_within_the_epoch_until_they_run_on(lines, counts_one_epoch):
    assert track(*lines).position.counts_one_epoch is counts_one_epoch


def steps(*numbers):
    return (f"step {n}/9 loss {10 - n}" for n in numbers)


def test_the_curve_runs_across_attempts_and_shows_the_repeated_steps():
    tracker = track(*steps(1, 2, 3, 4), 1, *steps(3), 2, *steps(3, 4, 5))
    points = tracker.curves()["loss"]
    assert [(p.attempt, p.step) for p in points if p.repeated] == [(1, 3), (2, 3), (2, 4)]
    progress = Progress("ns", "a", "Running", {}, "p", 5, 9, metrics={"loss": points})
    assert [line.plain.strip() for line in progress_screen([progress], 80)][-3:] == [
        "░░░",
        "░ Attempt 1 repeated step 3.",
        "░ Attempt 2 repeated step 3 to step 4.",
    ]


def test_a_step_of_a_later_epoch_is_no_repeat():
    lines = (f"Epoch {epoch} [{step}/9] loss 1" for epoch, step in [(1, 8), (1, 7), (2, 1)])
    points = track(next(lines), 1, *lines).curves()["loss"]
    assert [point.repeated for point in points] == [False, True, False]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["step 1 loss 2", "step 2 loss nan", "step 3 loss nan"], "loss became NaN at step 2"),
        ([bar(7, 9), "{'loss': nan}"], "loss became NaN at step 7"),
        ([bar(7, 9), "{'loss': '0', 'grad_norm': 'nan'}"], "grad_norm became NaN at step 7"),
        (["Epoch 3/9 | Val Loss: inf"], "Val Loss became infinite at epoch 3"),
        (
            ["step 1 loss NaN", "step 2 loss 3"],
            "loss became NaN at step 1, and has been a number again since",
        ),
        (["step 1 loss 2 best_loss inf", "{'loss': 2, 'grad_norm': nan}"], "None"),
    ],
)
def test_a_loss_that_is_no_number_is_flagged_with_its_first_step(lines, words):
    assert str(track(*lines).not_finite()) == words


def test_a_long_curve_is_thinned_to_points_that_were_printed():
    points = track(*(f"step {n} loss {n}" for n in range(4321))).curves()["loss"]
    assert MOST_POINTS / 2 <= len(points) <= MOST_POINTS
    assert (points[0].step, points[-1].step) == (0, 4320)
    assert all(point.step == point.value for point in points)


@pytest.mark.parametrize("most", [8, 64, MOST_POINTS])
def test_thinning_keeps_every_spike_dip_and_nan(most):
    tracker, odd = Tracker(most_points=most), {1001: "99", 4003: "0.01", 8887: "nan"}
    for step in range(9000):
        tracker.read(0, START, f"step {step} loss {odd.get(step, 2 + step % 7 / 10)}")
    steps = [point.step for point in tracker.curves()["loss"]]
    assert {0, *odd, 8999} <= {*steps}
    assert steps == sorted({*steps})
    assert len(steps) <= most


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


def test_jobs_sort_by_any_metric_with_nan_and_nothing_last():
    jobs = [Progress("ns", "x", None, {}), job("n", "1", "nan"), job("a", "1", 2), job("b", "1", 1)]
    assert [each.name for each in sorted_by(jobs, "loss")] == ["b", "a", "n", "x"]
    assert [each.name for each in sorted_by(jobs, "-Loss")] == ["a", "b", "n", "x"]
    with pytest.raises(JobError, match="has a metric 'acc', only 'loss'"):
        sorted_by(jobs, "acc")


def test_a_wide_sweep_keeps_its_parameters_and_its_sorted_metric_at_80_columns():
    def wide(n):
        line = f"step 12000/50000 train loss 0.5, val loss 0.7, val accuracy 0.{n}25, lr 1e-3"
        values = {"learning_rate": f"0.000{n}", "model": f"some-organisation/a-long-model-{n}b"}
        curves = track(line, line).curves()
        return Progress(
            "ns", f"a-long-sweep-{n}", "Running", values, "", 12000, 50000, metrics=curves
        )

    jobs = sorted_by([wide(1), wide(7)], "-val_accuracy")
    title, best, _ = (line.plain.split() for line in progress_screen(jobs, 80, is_sorted=True))
    assert title[-2:] == ["val", "accuracy"]
    assert [best[0][-2:], best[1], best[2][-2:]] == ["-7", "0.0007", "7b"]
    assert best[3:] == ["Running", "12,000/50,000", "0.725"]


def test_a_parameter_stays_text_in_a_spreadsheet():
    write_csv([job("a", "=cmd()", 2), job("b", "-1", 3)], text := io.StringIO())
    assert [row.split(",")[1] for row in text.getvalue().splitlines()] == ["lr", "'=cmd()", "-1"]
