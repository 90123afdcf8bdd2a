"""What the screens work out before they are drawn."""

import json
import math
import re
from datetime import UTC, datetime, timedelta
from unittest.mock import AsyncMock, Mock

import pytest

from gpujob import Gap, LogLine, Phase, Source
from gpujob.sdk import SWEEP_LABEL
from gpujob.sdk.insight import (
    AvoidedNode,
    NodeUse,
    Overview,
    Point,
    Progress,
    RankState,
    Step,
    Summary,
    TaskRanks,
)
from gpujob.sdk.insight.reports.description import description_of
from gpujob.ui.address import WebAddress, link
from gpujob.ui.rendering import render
from gpujob.ui.routes import open_panel
from gpujob.ui.screens import gpus
from gpujob.ui.screens.charts import chart, sparks
from gpujob.ui.screens.compare import ComparedJob, ordered
from gpujob.ui.screens.jobs import fold, matching
from gpujob.ui.screens.logs import LastLines, LineChoice
from gpujob.ui.screens.ranks import grid_of
from gpujob.ui.site import Site
from tests.sdk.insight import scenes
from tests.support.specs import short

START = datetime(2030, 1, 1, tzinfo=UTC)


def row(name, namespace="ns", **fields):
    identity = {"uid": f"{namespace}-{name}", "resource_version": "1", "created": START}
    return Summary(namespace=namespace, name=name, phase=Phase.RUNNING, **identity, **fields)


def progress(*points, **fields):
    """Each point is a step, an epoch, a value and an attempt."""
    curve = tuple(Point(START + timedelta(minutes=n), *point) for n, point in enumerate(points))
    return Progress("ns", "job", Phase.RUNNING, {}, metrics={"loss": curve}, **fields)


def line(second, text="", rank=0, **fields):
    source = Source("job", f"job-{rank}", "worker", rank, rank, 0)
    return LogLine(source, START + timedelta(seconds=second), text or str(second), **fields)


def test_any_text_survives_a_url():
    text = "a&b=c #?/%+\udcff"
    address = WebAddress.of(link("/", path=text, empty="", page=7))
    assert WebAddress.of(address.changed(q="x")).query == {"path": [text], "q": ["x"]}
    assert address.page(range(5), 2).items == range(4, 5)


def test_a_sweep_is_one_row_in_each_namespace_and_a_search_finds_its_members():
    member = {"labels": {SWEEP_LABEL: "lr"}}
    jobs = [row(f"lr-{n}", parameters={"lr": f"0.{n}"}, **member) for n in (1, 2)]
    jobs += [row("lr-1", "other", **member), row("solo", user="me", message="Over the quota")]
    assert [(r.name, len(r.jobs)) for r in fold(jobs)] == [("lr", 2), ("lr-1", 1), ("solo", 1)]
    for query, found in {
        "q=LR%3D0.2": jobs[1:2],
        "q=quota+me": jobs[3:],
        "sweep=ns/lr": jobs[:2],
    }.items():
        assert matching(jobs, WebAddress.of(f"/?{query}")) == found


def test_numbers_sort_as_numbers_and_what_is_missing_comes_last():
    cases = {"a": ("10", 3.0), "b": ("9", math.nan), "c": ("1e-3", 1.0), "d": ("auto", 2.0)}
    entries = [
        ComparedJob(row(name, parameters={"lr": lr}), 0, progress((1, None, loss)))
        for name, (lr, loss) in cases.items()
    ]
    entries.append(ComparedJob(row("e"), 0, None))

    def order(column, is_reversed):
        return "".join(entry.job.name for entry in ordered(entries, column, is_reversed))

    assert order("parameter:lr", False) == "cbade"
    assert (order("last:loss", False), order("last:loss", True)) == ("cdabe", "adcbe")


def test_a_chart_keeps_attempts_apart_and_takes_an_axis_that_all_curves_have():
    steps = progress((5, 0, 2.0, 0), (3, 0, math.nan, 1))
    [series] = json.loads(chart("loss", [None, steps], by_time=False))["series"]
    assert (series["style"], series["attempts"][1]) == (1, {"attempt": 1, "x": [3], "y": [None]})
    in_epochs = progress((25, 2, 1.0), counts_one_epoch=True, total=100)
    mixed = json.loads(chart("loss", [steps, in_epochs], by_time=False))
    assert (mixed["axis"], mixed["series"][1]["attempts"][0]["x"]) == ("epoch", [2.25])
    bare = progress((None, None, 1.0))
    assert json.loads(chart("loss", [steps, bare], by_time=False))["axis"] == "minutes"


def test_a_small_curve_leaves_out_what_is_no_number():
    values = 1e308, math.nan, -1e308
    assert sparks([progress(*((1, None, v) for v in values))]).paths == ["0.0,0.0 100.0,20.0"]


def test_the_last_lines_are_the_latest_of_all_ranks_and_a_bar_is_one_line():
    last = LastLines(3)
    last.add([line(second) for second in range(0, 100, 2)])
    last.add([line(second, rank=1) for second in range(1, 98, 2)])
    assert [each.text for _, each in last.lines()] == ["96", "97", "98"]
    last.add([line(100, "10%", is_passing=True), line(100, "20%", is_passing=True)])
    assert [each.text for _, each in last.lines()] == ["97", "98", "20%"]
    last.add([line(100, "x" * 60_000)])
    assert [len(each.text) for _, each in last.lines()] == [2, 2, 2002]


def test_a_search_is_text_and_a_wrong_rank_is_named():
    choice = LineChoice.of(WebAddress.of("/?q=(a%2B)%2B$&rank=0,+4-5"))
    assert choice.ranks == {0, 4, 5}
    assert [bool(choice.pattern.search(text)) for text in ("aaa", "(A+)+$")] == [False, True]
    with pytest.raises(ValueError, match="'0-99999999999' is not a rank"):
        LineChoice.of(WebAddress.of("/?rank=0-99999999999"))


def test_a_line_cannot_bring_markup_or_reorder_the_page():
    last = LastLines(9)
    last.add([line(0, "<img src=x>\u202e")])
    last.add(Gap(None, "<script>"))
    html = render(
        "lines",
        lines=last.lines(),
        last=last,
        choice=LineChoice.of(WebAddress.of("/")),
        is_done=True,
    )
    assert "<span>&lt;img src=x&gt;</span>" in html
    assert "&lt;script&gt;" in html


async def test_the_gpus_screen_tells_free_from_cordoned_and_names_avoided_nodes():
    nodes = NodeUse("a", 8, 2, {"<b>": 2}), NodeUse("b", 8, 0, {}, "cordoned")
    avoided = (AvoidedNode("b", ("ns/one", "ns/two"), ("GpuFault",), START),)
    overview = Overview(START, (), nodes, avoided_nodes=avoided)
    site = Site(Mock(), AsyncMock(**{"overview.return_value": overview}), False, "")
    html = await anext(gpus.screen(site, WebAddress.of("/gpus")))
    text = " ".join(re.sub(r"<[^>]*>", " ", html).split())
    for words in (
        "Free 6 on 1 node",
        "Out of service 8",
        "b GpuFault ns/one and ns/two",
        "&lt;b&gt; 2",
    ):
        assert words in text
    assert text.index("Cordoned, avoided") < text.index("2 of 8 in use")


def test_a_huge_grid_keeps_only_the_rows_with_an_odd_rank():
    states = {RankState.FAILED: "7000", RankState.RUNNING: "0-6999,7001-8191"}
    [cells] = grid_of(TaskRanks("worker", 8192, 8, states, {"node-9": "7000-7003"})).rows
    assert (7000, RankState.FAILED, "node-9") in cells


def test_a_suggested_command_gets_the_flags_only_where_they_mean_something():
    step = Step("", "echo continue | gpujob attach gpujob --all")
    assert step.command_with(" -n a") == "echo continue | gpujob -n a attach gpujob --all"


async def test_a_job_that_ended_before_it_was_seen_running_has_its_curves_and_lines():
    tasks = [scenes.counts(1, succeeded=1, succeededIndexes="0")]
    stored = scenes.job(short(1), "Succeeded", tasks=tasks, completionTime=scenes.ago(minutes=1))
    assert stored.status.running_time is None
    answers = {"get": stored, "describe": description_of(stored, [], scenes.NOW)}
    view = AsyncMock(**{f"{name}.return_value": answer for name, answer in answers.items()})
    html = await anext(open_panel(Site(Mock(), view, False, ""), "/jobs/ns/job"))
    assert {"curves", "lines"} <= {*re.findall(r'data-panel="[^"?]*/(\w+)', html)}
