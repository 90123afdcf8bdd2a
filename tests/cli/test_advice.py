"""Every message leads somewhere."""

import ast
import re
import shlex
import subprocess

import click
import pytest
from click.shell_completion import ShellComplete

import gpujob
from gpujob.api.reasons.first_cause import format_failure
from gpujob.cli import launch, main
from gpujob.lifecycle.tracebacks import read_crash_report
from tests.sdk.insight.scenes import ago, facts_of, failure, job, nodes, placed, unplaced, why
from tests.support.commands import REPOSITORY, SCRIPTS, invoke
from tests.support.specs import short

PACKAGE = REPOSITORY / "src/gpujob"
ADVISERS = [path for part in ("cli", "sdk", "local") for path in (PACKAGE / part).rglob("*.py")]


def messages():
    """Every text of the program but its docstrings, with 1 for each value that is filled in."""
    for path in ADVISERS:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        passed_over = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.JoinedStr):
                passed_over.update(map(id, node.values))
                yield "".join(v.value if isinstance(v, ast.Constant) else "1" for v in node.values)
            elif isinstance(node, ast.Constant) and id(node) not in passed_over:
                yield str(node.value)


@pytest.fixture(scope="module")
def texts():
    return list(messages())


def test_every_command_that_a_message_suggests_parses(texts):
    pattern = re.compile(r"(?:^|`|: +)gpujob ([a-z-][^`|\n]*)")
    suggested = {command.strip() for text in texts for command in pattern.findall(text)}
    assert {"doctor", "local up", "wait 1 --for Running", "run -f 1"} <= suggested
    for line in suggested:
        command, args, context = main, shlex.split(line.removesuffix("--help")), None
        while isinstance(command, click.Group) and args:
            context = click.Context(command, parent=context)
            command, args = command.get_command(context, args[0]), args[1:]
            assert command, line
        if args:  # A bare name only mentions the command.
            command.make_context(command.name, args, parent=context)


def test_every_flag_that_why_or_doctor_names_exists(texts):
    root = click.Context(main)
    commands = [main.get_command(root, name) for name in main.list_commands(root)]
    commands += [inner for outer in commands for inner in getattr(outer, "commands", {}).values()]
    flags = {flag for command in commands for option in command.params for flag in option.opts}
    sentences = [t for t in texts if t[:1].isupper() and t.endswith(".") and "kubectl" not in t]
    named = {flag for text in sentences for flag in re.findall(r"(?<!=)--[a-z][a-z-]+", text)}
    assert "--priority-class" in named
    assert named - flags == set()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *{"status": "describe", "stop": "suspend", "ls": "list", "delte": "delete"}.items(),
        *{"completions": "completion", "terminal": "terminate", "rest": None}.items(),
    ],
)
def test_an_unknown_command_is_answered_with_the_one_that_was_meant(tmp_path, typed, meant):
    offered = re.search(r"Did you mean (\S+)\?", invoke(tmp_path / "none", typed).stderr)
    assert (offered and offered[1]) == meant


def test_a_file_given_as_the_command_is_pointed_to_its_flag(tmp_path):
    assert "`gpujob run -f job.yaml`" in invoke(tmp_path / "none", "run", "job.yaml").stderr


@pytest.mark.parametrize("line", ["exec job ls -l", "rerun job python t.py --steps 3"])
def test_a_flag_of_the_users_command_is_pointed_to_the_dashes(tmp_path, line):
    assert "put -- before the command" in invoke(tmp_path / "none", *line.split()).stderr


def test_the_way_back_to_a_sweep_is_its_label():
    jobs = gpujob.sweep(gpujob.job(["echo", "{n}"], name="s"), {"n": range(50)})
    with click.Context(main):
        assert launch._how_to_return(jobs, jobs).endswith("terminate -l gpucloud.dev/sweep=s")
        assert launch._how_to_return(jobs, jobs[:2]).endswith("terminate s-0 s-1")


def test_a_full_disk_is_one_line():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        command = [SCRIPTS / "gpujob", "completion", "bash"]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.stderr == "Error: cannot write the output: No space left on device\n"
    assert result.returncode == 1


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("run -f jo", ["file jo"]),
        ("run --local -- python tr", ["file tr"]),
        ("run --plugin py", ["plain pytorch"]),
        ("list --context l", ["plain lab"]),
    ],
)
def test_tab_completes_files_plugins_and_contexts(tmp_path, monkeypatch, line, offered):
    (tmp_path / "config").write_text("contexts: [{name: lab}, {name: cloud}]")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    *args, start = line.split()
    items = ShellComplete(main, {}, "gpujob", "").get_completions(args, start)
    assert [f"{item.type} {item.value}" for item in items] == offered


def test_a_follower_that_failed_with_its_predecessor_is_told_the_way_back():
    cause = {"reason": "PredecessorFailed", "job": "train"}
    [finding] = why(job(short(1), "Failed", reason="PredecessorFailed", cause=cause))
    assert [step.command.split()[1] for step in finding.steps] == ["why", "rerun"]


def test_a_job_that_younger_ones_pass_is_not_told_to_wait():
    def finding(younger):
        holder = placed("small", "node-0", 1)
        stored = job(
            short(2, 8), startTime=ago(hours=3), metadata={"creationTimestamp": ago(hours=3)}
        )
        known = {"nodes": nodes(2), "placed_pods": [holder], "younger_jobs": frozenset(younger)}
        return why(stored, pods=[unplaced()], **known)[0]

    assert finding([]).steps[0].advice == "Wait: it starts by itself."
    passed = finding(["uid-small"])
    assert facts_of(passed)["Passed by"] == "small, submitted later"
    assert "--queue" in passed.steps[0].advice


@pytest.mark.parametrize(
    "exception",
    [
        "KeyError: 'LOCAL_RANK'",
        "ValueError: Error initializing torch.distributed using env:// rendezvous: "
        "environment variable RANK expected, but not set",
    ],
)
def test_a_script_that_finds_no_rank_is_told_of_the_plugin(exception):
    [finding] = why(
        job(short(8), "Failed", reason="PodFailed", failures=[failure(exception=exception)])
    )
    assert "--plugin pytorch" in finding.steps[0].advice
    assert "--plugin pytorch" in format_failure(finding.failure)


@pytest.mark.parametrize(
    ("raised", "summary"),
    [
        (
            "RuntimeError: loading Net:\n\tMissing key: a.\n",
            "RuntimeError: loading Net: Missing key: a.",
        ),
        ("ValueError: \nno such split\n\nlater output", "ValueError: no such split"),
        ("ValueError: boom\x1b]0;T\a\n", "ValueError: boom"),
    ],
)
def test_an_exception_is_summed_up_usefully(raised, summary):
    log = f'Traceback (most recent call last):\n  File "t.py", line 1\n    f()\n{raised}'
    assert read_crash_report(log).exception == summary
