"""What a user of kubectl expects of any command, and the examples in docs/cli.md."""

import json
import subprocess
import sys

import click
import pytest

from gpujob.cli import main
from gpujob.cli.parsing.command_list import SECTIONS
from tests.support.commands import REPOSITORY, code_blocks, environment, invoke, script

# Any one of these takes longer to import than all the rest of `--help`.
HEAVY = {"aiohttp", "asyncio", "cryptography", "msgspec", "rattler", "rich", "yaml"}


def bash(text, kubeconfig):
    result = subprocess.run(
        ["bash", "-e", "-c", text],
        env=environment(kubeconfig),
        cwd=kubeconfig.parent,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result


def complete(line, kubeconfig):
    [setup] = code_blocks("cli.md", "bash")
    words = f"COMP_WORDS=({line}); COMP_CWORD={len(line.split()) - 1}"
    result = bash(
        f'{setup}{words}; _gpujob_completion gpujob; echo "${{COMPREPLY[@]}}"', kubeconfig
    )
    assert result.stderr == ""
    return result.stdout.split()


def test_help_lists_each_command_with_the_first_line_of_its_own():
    listed = {name: line for section in SECTIONS.values() for name, line in section.items()}
    assert listed == {name: main.get_command(None, name).get_short_help_str(70) for name in listed}


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "gpujob", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert imported & HEAVY == set()


@pytest.mark.parametrize(
    ("flag", "offered"), [("--gang=x", "'auto', 'native'"), ("--kinds=gpujob,x", "'volcano'")]
)
def test_a_wrong_choice_is_told_what_is_registered(tmp_path, flag, offered):
    for command in "controller", "install":
        result = invoke(tmp_path / "none", command, flag)
        assert result.exit_code == 2
        assert "'x' is not one of" in result.stderr
        assert offered in result.stderr


@pytest.mark.usefixtures("programs")
def test_it_is_a_kubectl_plugin(tmp_path):
    assert "Run jobs and follow their logs" in bash("kubectl gpujob -h", tmp_path / "none").stdout


def test_a_misspelt_command_gets_a_suggestion(tmp_path):
    result = invoke(tmp_path / "none", "supsend", "job")
    assert result.exit_code == 2
    assert "Did you mean suspend?" in result.stderr


def test_the_shell_completes_the_names_of_jobs(user, tmp_path):
    for name in "train", "tune", "other":
        user.create(script("true", name, suspend=True))
    line = f"gpujob -n {user.namespace} logs t"
    assert complete(line, user.cluster.kubeconfig) == ["train", "tune"]
    assert complete(line, tmp_path / "none") == []


def test_flags_go_before_or_after_the_command(user, tmp_path):
    user.create(script("true", suspend=True))
    flags = ["--kubeconfig", str(user.cluster.kubeconfig), "-n", user.namespace]
    for args in [*flags, "suspend", "gj/job"], ["suspend", "job", *flags]:
        assert invoke(tmp_path / "none", *args).stdout == "gpujob.gpucloud.dev/job suspended\n"
    assert "elsewhere" in user.gpujob("suspend", "job", "--context=elsewhere").stderr


@pytest.mark.parametrize("name", main.list_commands(click.Context(main)))
def test_every_command_is_in_the_manual_and_its_help_has_every_flag(name, tmp_path):
    assert f"`{name}`" in (REPOSITORY / "docs/cli.md").read_text(encoding="utf-8")
    shown = invoke(tmp_path / "none", name, "--help").stdout.replace(",", " ").split()
    command = main.get_command(click.Context(main), name)
    assert {f for p in command.params if isinstance(p, click.Option) for f in p.opts} <= set(shown)


@pytest.mark.parametrize("name", ["run", "rerun"])
def test_each_flag_of_run_is_under_a_heading_for_its_task(name, tmp_path):
    shown = invoke(tmp_path / "none", name, "--help").stdout
    assert shown.index("Most used:") < shown.index("  -d, --detach") < shown.index("What to run:")
    assert "\nFaults and time limits:\n  --max-retry" in shown
    assert ("On this machine:" in shown) == (name == "run")
    [rest] = shown.partition("Other options:\n")[2].splitlines()
    assert "--help" in rest


@pytest.mark.sandbox("a host name for each pod")
@pytest.mark.slow
def test_the_examples_of_the_cli_page_run_and_print_no_escape_codes(user):
    result = bash("".join(code_blocks("cli.md", "sh")), user.kubeconfig)
    lines = result.stdout.splitlines()
    assert {"[worker-1] ready", "[worker-3] hello-worker-3", "train is Running"} <= set(lines)
    assert lines[-1] == "gpujob.gpucloud.dev/hello deleted"
    assert "\x1b" not in result.stdout + result.stderr


def test_install_hands_each_gpu_resource_to_the_controller(tmp_path):
    flags = ["--gpu-resource=example.com/a", "--gpu-resource=example.com/b"]
    printed = invoke(tmp_path / "none", "install", "-o", "json", *flags).stdout
    [container] = json.loads(printed)["items"][-1]["spec"]["template"]["spec"]["containers"]
    command = main.get_command(click.Context(main), "controller")
    parsed = command.make_context("controller", container["args"][1:]).params
    assert parsed["gpu_resources"] == ("example.com/a", "example.com/b")
