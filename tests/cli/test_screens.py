import csv
import io

import pytest
from msgspec.structs import replace
from rich.console import Console

from gpujob.cli.screens.describe import describe_screen
from gpujob.cli.screens.jobs import job_table
from gpujob.cli.screens.layout import show
from gpujob.cli.screens.top import top_screen
from gpujob.cli.screens.usage import usage_table
from gpujob.cli.screens.why import why_screen
from gpujob.sdk.insight import Overview, Usage, write_csv
from gpujob.sdk.insight.reports.description import description_of
from gpujob.sdk.insight.reports.gpu_time import GpuTime
from gpujob.sdk.insight.reports.overview import node_use
from gpujob.sdk.insight.reports.summaries import summary_of
from gpujob.sdk.insight.reports.usage import UsageRow
from tests.sdk.insight.scenes import (
    NOW,
    ago,
    counts,
    explained,
    failure,
    job,
    node,
    nodes,
    placed,
    running,
    unplaced,
)
from tests.support.specs import short

HOSTILE = "[bold]a[/bold] :smile: \x1b]0;title\x07\x1b[2J\x9b31m\u202e 終わり"


def printed(lines, encoding="utf-8"):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    show(Console(file=stream, color_system=None), lines)
    stream.seek(0)
    return stream.read()


def fits(lines, width):
    return max(line.cell_len for line in lines) <= width


def long_run(replicas=64):
    """It ran out of memory, lost a node, and has now lost one rank."""
    times = [ago(hours=hours) for hours in (10, 9, 6, 5.5, 3, 2.9)]
    attempts = [
        {"attempt": n, "startTime": start, "runningTime": ran, "endTime": end, "reason": reason}
        for n, (start, ran, end), reason in [
            (0, times[0:3], "PodFailed"),
            (1, times[2:5], "PodEvicted"),
        ]
    ]
    failures = [
        failure(reason="OOMKilled", exitCode=137, time=times[2]),
        failure(attempt=1, reason="NodeLost", exitCode=None, time=times[4]),
        failure(attempt=2, pod="train-worker-43", rank=43, exception="ValueError: loss is NaN"),
    ]
    stored = job(
        short(replicas, 8, maxRetry=3),
        "Running",
        attempt=2,
        retryCount=1,
        disruptionCount=1,
        startTime=times[0],
        runningTime=times[5],
        attempts=attempts,
        failures=failures,
        tasks=[counts(replicas, running=replicas - 1, failed=1, failedIndexes="43")],
        gpuSeconds={"total": 10_137_600, "lost": 10_137_600},
    )
    pods = [running(i, attempt=2, node=f"node-{i}", started=times[5]) for i in range(replicas)]
    return description_of(stored, pods, NOW)


def section(text, title):
    return text.partition(f"\n{title}\n")[2].partition("\n\n")[0].splitlines()


def test_describe_fits_64_ranks_and_their_attempts_in_80_columns():
    lines = list(describe_screen([long_run()], 80))
    text = printed(lines)
    assert fits(lines, 80)
    assert section(text, "Attempts") == [
        "  #  10h in all                                         QUEUED  RAN    ENDED BY",
        "  0  ░░░░░▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒                               1h      3h     OOMKilled",
        "  1                      ░░▒▒▒▒▒▒▒▒▒▒▒▒                 30m     2h30m  NodeLost",
        "  2                                    ░██████████████  6m      2h54m",
        "     ░ queued  █ running  ▒ failed",
    ]
    assert section(text, "Ranks") == [
        "  worker   0  ●●●●●●●● ●●●●●●●● ●●●●●●●● ●●●●●●●●",
        "          32  ●●●●●●●● ●●●✗●●●● ●●●●●●●● ●●●●●●●●",
        "  ✗  1 first cause: 43",
        "  ● 63 running",
    ]


def test_one_failure_among_10000_ranks_is_still_seen_on_one_page():
    grid = section(printed(describe_screen([long_run(10_000)], 80)), "Ranks")
    assert len(grid) < 20
    assert grid[0].count("✗") == 1
    assert "  ✗     1 first cause: 43" in grid


def test_a_terminal_without_unicode_gets_the_same_screen_in_ascii():
    text = printed(describe_screen([long_run()], 80), "ascii")
    assert "***X****" in text
    assert "?" not in text


@pytest.mark.parametrize("width", [None, 80])
def test_a_pods_words_are_neither_markup_nor_escape_codes(width):
    cause = failure(exception=HOSTILE, message=f"{HOSTILE}\n10%\r100%")
    stored = job(short(8, command=[HOSTILE]), "Failed", reason="PodFailed", failures=[cause])
    for lines in (
        why_screen(explained(stored), width),
        describe_screen([description_of(stored, [], NOW)], width),
        job_table([summary_of(stored)], NOW, width, namespaces=False),
    ):
        text = printed(lines)
        assert "[bold]a[/bold]" in text
        assert ":smile:" in text
        assert text.replace("\n", "").isprintable()


def test_a_suggested_command_is_never_broken_and_keeps_to_the_cluster():
    answer = explained(job(short(gpus=16)), nodes=nodes(2))
    patch = """patch gj train --type merge -p '{"spec":{"gpus":8,"replicas":2}}'"""
    assert f"$ kubectl --context lab {patch}\n" in printed(why_screen(answer, 40, " --context lab"))


def test_deleted_jobs_line_up_with_the_rows_that_were_printed_before_them():
    live, widths = summary_of(job(short())), []
    parts = [live], [replace(live, deleted=True)]
    tables = (job_table(p, NOW, None, namespaces=False, history=True, widths=widths) for p in parts)
    header, _, deleted = printed([line for table in tables for line in table]).splitlines()
    assert deleted.index("0", deleted.index("deleted")) == header.index("RESTARTS")


@pytest.mark.parametrize("name", ["short", "a-name-that-leaves-no-room-for-a-message"])
def test_a_message_wraps_in_a_terminal_and_stays_whole_in_a_pipe(name):
    message = "Waiting for " + "something " * 40
    jobs = [summary_of(job(short(), name=name, message=message))]
    lines = list(job_table(jobs, NOW, 80, namespaces=False))
    assert fits(lines, 80)
    assert "Waiting for something" in printed(lines)
    assert printed(job_table(jobs, NOW, None, namespaces=False)).endswith(f"{message.strip()}\n")


def overview(node_count, job_count):
    cluster = [*nodes(node_count), node("node-down", ready=False)]
    placed_pods = [placed("pretrain", f"node-{number}", 8) for number in range(node_count - 1)]
    jobs = [job(short(1, 8), name=f"sweep-{number}", gpus=8) for number in range(job_count)]
    jobs.append(job(short(), "Running", name="pretrain", gpus=8))
    return Overview(NOW, tuple(map(summary_of, jobs)), node_use(cluster, placed_pods, "default"))


@pytest.mark.parametrize("size", [(2, 2), (16, 5), (1000, 3000)])
@pytest.mark.parametrize(("width", "height"), [(80, 24), (200, 60), (30, 5)])
def test_top_fits_the_window(size, width, height):
    lines = list(top_screen(overview(*size), width, height, namespaces=True))
    assert fits(lines, width)
    assert len(lines) <= height


def test_top_keeps_what_matters_of_a_large_cluster():
    text = printed(top_screen(overview(1000, 3000), 80, 24, namespaces=False))
    assert "7,992 of 8,008 in use, 8 free, 8 out of service" in text
    assert all(name in text for name in ("node-999 ", "node-down ", "\npretrain "))
    assert text.endswith(" more jobs\n")


def test_top_in_a_pipe_leaves_nothing_out():
    text = printed(top_screen(overview(100, 100), None, None, namespaces=False))
    assert (text.count("\nnode-"), text.count("\nsweep-")) == (101, 100)


def test_the_usage_table_has_a_total_and_says_where_hours_were_lost():
    rows = (
        UsageRow(("nlp",), 2, GpuTime(3600 * 1500, 3600 * 500, repeated=3600 * 500)),
        UsageRow(("",), 1, GpuTime(3600 * 1000)),
    )
    assert printed(usage_table(Usage(("label:team",), rows), 60, namespaces=False)).split("\n") == [
        "TEAM    JOBS  GPU-HOURS   USEFUL   LOST  LOST%",
        "nlp        2    2,000.0  1,500.0  500.0    25%  █████████▒▒▒",
        "<none>     1    1,000.0  1,000.0    0.0     0%  ██████",
        "TOTAL      3    3,000.0  2,500.0  500.0    17%",
        "",
        "Of the lost hours: steps done again 500.0.",
        "",
    ]


@pytest.mark.parametrize("value", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1"])
def test_no_cell_of_the_csv_is_a_formula(value):
    stream = io.StringIO()
    write_csv(Usage((value,), (UsageRow((value,), 1, GpuTime(5400)),)), stream)
    header, row = csv.reader(stream.getvalue().splitlines())
    assert header[0] == row[0] == f"'{value.strip()}"
    assert row[1:] == ["1", "1.5000", "1.5000", *["0.0000"] * 8]


def test_an_explanation_prints_all_that_the_screen_shows():
    crash = failure(message="one\n\ntwo", exception="ValueError: nan")
    too_large = explained(job(short(gpus=16)), pods=[unplaced()], nodes=nodes(2))
    failed = explained(job(short(8), "Failed", reason="PodFailed", failures=[crash]))
    for answer in too_large, failed:
        assert all(fact.label for finding in answer.findings for fact in finding.facts)
        shown = printed(why_screen(answer, None)).split()
        assert set(shown) - {"│", "$"} <= {
            *str(answer).split(),
            *str(answer).replace(":", "").split(),
        }
    suspended = explained(job(short(), "Aborted", reason="Suspended"))
    assert str(suspended).startswith("train is Suspended.\n")


@pytest.mark.parametrize(("timeout", "is_shown"), [("2h", True), ("0", False)])
def test_an_idle_timeout_of_zero_is_no_limit(timeout, is_shown):
    description = description_of(job(short(idleTimeout=timeout)), [], NOW)
    assert ("suspends after" in printed(describe_screen([description], 80))) is is_shown
