import os
import pty
import re
import subprocess
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from gpujob.api.units import parse_indexes
from gpujob.cli.following.folding import fold
from gpujob.cli.following.log_printer import LogPrinter
from gpujob.sdk.logs.lines import LogLine, Source
from tests.support.commands import SCRIPTS, User, environment, script
from tests.support.specs import job_document

CHATTER = r"""
echo "same everywhere"
echo "rank $RANK"
printf '\033]0;title\007\033[31m10%%\r50%%\r100%%\033[0m \377\n'
"""


def shell(name, text, **fields):
    return {"name": name, "image": "busybox:1.37", "command": ["sh", "-c", text], **fields}


def task(name, replicas, *containers, **pod):
    template = {"spec": {"containers": containers, **pod}}
    return {"name": name, "replicas": replicas, "template": template}


@pytest.fixture(scope="module")
def finished(local_cluster, tmp_path_factory):
    """A user whose job of a master and three workers has succeeded."""
    with User(local_cluster, tmp_path_factory.mktemp("logs")) as user:
        tasks = [
            task("master", 1, shell("main", CHATTER)),
            task("worker", 3, shell("main", CHATTER)),
        ]
        user.create(job_document({"tasks": tasks, "plugins": {"pytorch": []}}))
        user.status(phase="Succeeded")
        yield user


@pytest.mark.parametrize("follow", [(), ("-f",)], ids=["once", "following"])
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (
            "--task master",
            ["[master-0] 100% \ufffd", "[master-0] rank 0", "[master-0] same everywhere"],
        ),
        (
            "--rank 0,2-3 --grep ^rank",
            ["[master-0] rank 0", "[worker-1] rank 2", "[worker-2] rank 3"],
        ),
        ("--rank 1 --tail 1 --no-prefix", ["100% \ufffd"]),
        ("--tail 0", []),
    ],
)
def test_filters_choose_the_same_lines_once_and_when_following(finished, follow, flags, expected):
    result = finished.gpujob("logs", "job", *follow, *flags.split())
    assert (result.exit_code, sorted(result.stdout.splitlines())) == (0, expected)


def test_pods_are_merged_in_the_order_of_time(finished):
    lines = finished.gpujob("logs", "job", "--timestamps").stdout.splitlines()
    times = [datetime.fromisoformat(line.split()[1]) for line in lines]
    assert len(times) == 12
    assert times == sorted(times)


@pytest.mark.parametrize(
    ("flag", "code", "words"),
    [
        ("--task=ps", 1, "no task ps, only master, worker"),
        ("--rank=4", 1, "no rank 4"),
        ("--rank=3-1", 2, "such as 0,4-7"),
        ("--grep=(", 2, "not a regular expression"),
        ("--grep=nothing", 0, "No lines to show. job is Succeeded"),
    ],
)
def test_a_filter_that_finds_nothing_says_why(finished, flag, code, words):
    result = finished.gpujob("logs", "job", flag)
    assert (result.exit_code, result.stdout) == (code, "")
    assert words in result.stderr


def test_folding_names_every_rank_once(finished):
    lines = finished.gpujob("logs", "-f", "job", "--fold", "--task=worker", "--grep=same").stdout
    indexes = re.findall(r"^\[worker-\{?([-,\d]+)\}?\] +same everywhere$", lines, re.M)
    assert sum(len(parse_indexes(text)) for text in indexes) == 3


def test_folding_keeps_the_order_of_each_rank():
    def line(index, text):
        return LogLine(Source("job", "pod", "worker", index, index, 0), datetime.now(UTC), text)

    lines = [(0, "a"), (0, "b"), (0, "b"), (1, "b"), (1, "a"), (2, "[rank2]: a"), (2, "b")]
    groups = fold(line(*entry) for entry in lines)
    assert [(group[0].text, [line.source.index for line in group]) for group in groups] == [
        ("a", [0, 2]),
        ("b", [0, 1, 2]),
        ("b", [0]),
        ("a", [1]),
    ]


def test_a_follower_folds_a_past_that_arrives_one_pod_after_another(capsys):
    printer, start = LogPrinter([], folded=True, following=True), datetime.now(UTC)
    for index, late in (0, 60), (1, 90):
        source = Source("job", f"pod-{index}", "worker", index, index, 0)
        for seconds, text in (0, "loading"), (30, "step 1"), (late, "saved"):
            printer.print(LogLine(source, start + timedelta(seconds=seconds), text))
    printer.flush()
    assert capsys.readouterr().out.splitlines() == [
        "[worker-{0-1}] loading",
        "[worker-{0-1}] step 1",
        "[worker-0] saved",
        "[worker-1] saved",
    ]


@pytest.mark.parametrize(("variables", "colours"), [({}, 4), ({"NO_COLOR": "1"}, 0)])
def test_on_a_terminal_the_only_escape_codes_are_the_colours_of_prefixes(
    finished, variables, colours
):
    ours, theirs = pty.openpty()
    env = environment(finished.kubeconfig) | variables
    subprocess.run([SCRIPTS / "gpujob", "logs", "job"], stdout=theirs, env=env, check=True)
    os.close(theirs)
    screen = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            screen += chunk
    os.close(ours)
    prefix = rb"(\x1b\[\d+m)\[\w+-\d\]\x1b\[0m"
    assert screen.count(b"\n") == 12
    assert len(set(re.findall(prefix, screen))) == colours
    assert b"\x1b" not in re.sub(prefix, b"", screen)


def test_following_hears_late_pods_other_containers_and_restarted_containers(user, tmp_path):
    heard = f"[ -e '{tmp_path}/heard' ]"  # A follower that comes after a restart starts there.
    twice = f"{heard} && exec echo again; echo run; until {heard}; do sleep 0.05; done; false"
    first = task(
        "first",
        1,
        shell("main", twice),
        shell("side", "echo beside"),
        initContainers=[shell("init", "echo before")],
        restartPolicy="OnFailure",
    )
    late = task("late", 1, shell("main", "printf unfinished"))
    late["dependsOn"] = {"name": ["first"], "condition": "Succeeded"}
    user.create(job_document({"tasks": [first, late]}))
    with user.start("logs", "-f", "job") as follower:
        follower.expect("[first-0] run")
        (tmp_path / "heard").touch()
        assert follower.finish() == 0
    assert sorted(line for line in follower.lines if line.startswith("[")) == [
        "[first-0/init] before",
        "[first-0/side] beside",
        "[first-0] again",
        "[first-0] run",
        "[late-0]  unfinished",
    ]


def test_a_reader_that_leaves_early_causes_no_error(user):
    user.create(script("seq 100000; exec sleep 600"))
    pipeline = ["sh", "-c", "gpujob logs -f job | head -n 1"]
    result = subprocess.run(
        pipeline, env=environment(user.kubeconfig), capture_output=True, text=True
    )
    assert result.stdout == "[worker-0] 1\n"
    assert all(line.startswith("job is ") for line in result.stderr.splitlines()), result.stderr


def test_following_on_a_terminal_shows_a_bar_before_its_line_ends(user, tmp_path):
    wait = f"until [ -e '{tmp_path}/go' ]; do sleep 0.05; done"
    user.create(script(rf"printf '\r10%%\r50%%'; {wait}; printf '\r100%%'"))
    ours, theirs = pty.openpty()
    env = environment(user.kubeconfig) | {"TERM": "xterm", "NO_COLOR": "1"}
    screen = b""
    with subprocess.Popen([SCRIPTS / "gpujob", "logs", "-f", "job"], stdout=theirs, env=env):
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                if b"50%" in (screen := screen + chunk):
                    (tmp_path / "go").touch()
    os.close(ours)
    assert screen.endswith(b"\x1b[1A\x1b[J[worker-0] 100%\r\n")
