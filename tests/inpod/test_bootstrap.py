"""What is put in front of a command, run here as a kubelet would run it."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import gpujob
from gpujob.inpod.launch import Launch, command_start
from gpujob.local.node.environment import expand
from tests.inpod.pods import BOOTSTRAP


def objects(command, **fields):
    return list(gpujob.render(gpujob.job(command, name="job", **fields)))


@pytest.fixture
def run(tmp_path):
    """Runs a job's one pod as a plain process, with gpujob's folders moved under `tmp_path`."""

    def moved(text):
        for folder in ("/etc/gpujob", "/gpujob/", "/dev/termination-log"):
            text = text.replace(folder, f"{tmp_path}{folder}") if text.startswith(folder) else text
        return text

    def run(command, env, **fields):
        *others, pod = objects(command, **fields)
        spec, named = pod["spec"], {each["metadata"]["name"]: each for each in others}
        for folder in ("dev", "gpujob/state"):
            (tmp_path / folder).mkdir(parents=True)
        for volume in spec["volumes"]:
            for source in volume.get("projected", {}).get("sources", ()):
                for item in source.get("configMap", {}).get("items", ()):
                    file = tmp_path / "etc/gpujob" / item["path"]
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_text(named[source["configMap"]["name"]]["data"][item["key"]])
        [container] = spec["containers"]
        declared = {e["name"]: moved(expand(e.get("value", ""), {})) for e in container["env"]}
        words = [moved(expand(word, {})) for word in container["command"]]
        return subprocess.run(words, env=env | declared, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("more", [{}, {"stop_signal": "USR1"}, {"setup": "IFS=x; cd /"}])
@pytest.mark.parametrize("front", [[], ["sh", "-c", 'exec "$@"', "sh"]], ids=["python", "shell"])
def test_the_command_keeps_its_words_its_path_and_its_own_sitecustomize(run, front, more, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("whose = 'theirs'")
    show = """
import json, os, sitecustomize, sys
print(json.dumps([sitecustomize.whose, sys.path, sys.argv, list(os.environ)]))
assert "gpujob_hook" in sys.modules
"""
    words = ["$HOME", "a b", "", "é"]
    env = os.environ | {"PYTHONPATH": str(tmp_path), "HOME": str(tmp_path)}
    ran = run([*front, sys.executable, "-c", show, *words], env, plugins=["pytorch"], **more)
    assert (ran.returncode, ran.stderr) == (0, "")
    whose, path, arguments, variables = json.loads(ran.stdout)
    assert (whose, path[:2], arguments[1:]) == ("theirs", ["", str(tmp_path)], words)
    assert not [name for name in variables if name.startswith("GPUJOB_LAUNCH")]


def test_without_python_the_command_runs_all_the_same(run, tmp_path):
    ran = run(["/bin/sh", "-c", "exit 7"], {"PATH": str(tmp_path)}, stop_signal="USR1")
    assert (ran.returncode, "spec.stop needs Python" in ran.stderr) == (7, True)


def test_without_python_a_pod_that_should_restart_in_place_says_so(run, tmp_path):
    ran = run(["/bin/sh", "-c", "echo began"], {"PATH": str(tmp_path)}, restart_in_place=True)
    assert (ran.returncode, ran.stdout) == (1, "gpujob: failed_step=python\n")


@pytest.mark.parametrize(
    ("command", "fields"),
    [(["python", "train.py"], {}), (["/trainer"], {"plugins": ["pytorch"], "stall_timeout": "1m"})],
)
def test_a_job_that_did_not_ask_or_may_have_no_shell_is_left_alone(command, fields):
    *others, pod = objects(command, **fields)
    assert pod["spec"]["containers"][0]["command"] == command
    assert not [each for each in others if "bootstrap" in each["metadata"]["name"]]


def test_every_step_together_takes_two_words_and_one_config_map(tmp_path):
    (tmp_path / "t.py").touch()
    fields = {"code": tmp_path, "setup": "true", "stop_signal": "USR1", "stall_timeout": "1m"}
    *others, pod = objects(["torchrun", "t.py"], restart_in_place=True, **fields)
    command = pod["spec"]["containers"][0]["command"]
    assert (command_start(command), command[2:]) == (2, ["torchrun", "t.py"])
    assert [each["kind"] for each in others].count("ConfigMap") == 1


@pytest.mark.parametrize("fields", [{}, {"setup": "true"}, {"restart_in_place": True}])
def test_a_kept_entrypoint_gets_the_command_as_plain_words(fields):
    *_, pod = objects(["python", "t.py"], keep_entrypoint=True, **fields)
    [container] = pod["spec"]["containers"]
    bootstrap = ["sh", "/etc/gpujob/gpujob_inpod/bootstrap.sh"] if fields else []
    assert (container.get("command"), container["args"]) == (None, [*bootstrap, "python", "t.py"])


def test_a_launch_survives_its_variables_and_leaves_none():
    launch = Launch(setup='echo "é"\n$(x)', pod_index=3, is_hub=True, preload=["torch"])
    env = {"GPUJOB_LAUNCH_CODE": "the user's own"} | launch.variables()
    assert Launch.take_from(env) == launch
    assert env == {"GPUJOB_LAUNCH_CODE": "the user's own"}


@pytest.mark.parametrize("shell", [["dash"], ["bash"], ["bash", "--posix"], ["busybox", "sh"]])
def test_each_usual_shell_unpacks_sets_up_and_shares_the_result_with_exec(tmp_path, shell):
    if not shutil.which(shell[0]):
        pytest.skip(f"{shell[0]} is not installed")
    for name in ("sent/sub", "code", "parts", "state"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "sent/sub/vars").write_text("""export MADE='a "b" X=$c\n'; unset GONE""")
    subprocess.run(["tar", "-czf", "parts/00", "-C", "sent", "."], cwd=tmp_path, check=True)
    folders = {"code": "code", "code_parts": "parts", "state": "state", "start_in": "code/sub"}
    launch = Launch(setup="source ./vars; cd /")
    launch = launch._replace(**{field: str(tmp_path / name) for field, name in folders.items()})
    env = launch.variables() | {"PATH": os.environ["PATH"], "GONE": "1", "KEPT": "é *"}
    entry = [*shell, BOOTSTRAP.with_suffix(".sh")]
    show = ["sh", "-c", 'echo "$MADE|${GONE-gone}|$KEPT|$GPUJOB_LAUNCH"; ls']
    for words in (show, ["--as-rank", *show]):
        ran = subprocess.run([*entry, *words], env=env, capture_output=True, text=True)
        assert (ran.stdout, ran.stderr) == ('a "b" X=$c\n|gone|é *|\nvars\n', "")


def test_a_home_that_another_pod_is_trying_out_stays_the_home(run, tmp_path):
    """Pods that share a folder have the same process ids, and so try the same name in it."""
    (programs := tmp_path / "bin").mkdir()
    (programs / "sh").write_text('#!/bin/sh\ntouch "$HOME/.gpujob-$$"; exec /bin/sh "$@"')
    (programs / "sh").chmod(0o755)
    env = {"PATH": f"{programs}:{os.defpath}", "HOME": str(tmp_path)}
    assert run(["printenv", "HOME"], env, setup="true").stdout == f"{tmp_path}\n"
    assert not list(tmp_path.glob(".gpujob-*"))


def test_a_home_that_cannot_be_written_is_replaced(run, tmp_path):
    ran = run(["printenv", "HOME"], {"PATH": os.defpath, "HOME": "/proc"}, setup="true")
    assert (ran.stdout, ran.stderr) == (f"{tmp_path}/gpujob/scratch\n", "")
