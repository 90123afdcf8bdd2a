"""The supervisor by itself, under `python -S`, and so with the standard library alone."""

import signal
import subprocess

import pytest

from gpujob.api.facts.supervision import last_attempt
from gpujob.inpod.supervisor import protocol
from gpujob.inpod.supervisor.orders import Invocation
from tests.inpod.pods import Pod, environment, free_port, until

SELF_PORTRAIT = """
import json, multiprocessing, os, signal, sys

def double(n):
    return 2 * n

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        doubled = pool.map(double, [1, 2])
    print(json.dumps({
        "argv": [sys.argv, getattr(sys, "orig_argv", None)],
        "path": sys.path,
        "main": {k: type(v).__name__ if k.startswith("__") else "" for k, v in globals().items()},
        "names": [__file__, __package__, __spec__ and __spec__.name],
        "env": dict(os.environ),
        "signals": [str(signal.getsignal(number)) for number in range(1, 32)],
        "flags": str(sys.flags),
        "files": os.listdir("/proc/self/fd"),
        "doubled": doubled,
    }, sort_keys=True))
    raise ValueError("the end")
"""


@pytest.fixture
def start(tmp_path):
    pods, port = [], free_port()

    def start(*command, script=None, **options):
        if script:
            (tmp_path / "train.py").write_text(script)
        pods.append(Pod(tmp_path, command or ["python", "train.py"], port=port, **options))
        return pods[-1]

    start.port = port
    yield start
    for pod in pods:
        pod.end()


def cold(folder, *command, attempt=0):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(command, cwd=folder, env=environment(attempt), **options)


@pytest.mark.parametrize(
    "words", [["./train.py", "a b"], ["-O", "-X", "utf8", "-m", "train", "-c"]]
)
def test_a_script_cannot_tell_a_warm_start_from_a_cold_one(start, tmp_path, words):
    (tmp_path / "ahead.py").write_text("import multiprocessing\nopen('imports', 'a').write('x')")
    pod = start("python", *words, script=SELF_PORTRAIT, preload=["ahead"])
    until(lambda: pod.failures(0))
    pod.order(1)
    until(lambda: pod.failures(1))
    assert last_attempt(pod.log).text == cold(tmp_path, "python", *words, attempt=1).stdout
    assert (tmp_path / "imports").read_text() == "x"


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("raise SystemExit(7)", 7),
        ("raise KeyboardInterrupt", 128 + signal.SIGINT),
        ("import os; os.abort()", 128 + signal.SIGABRT),
        ("def (", 1),
        (None, 2),
    ],
)
def test_exit_codes_and_last_words_are_those_of_a_cold_start(start, tmp_path, script, code):
    pod = start(script=script, preload=["json"])
    assert until(lambda: pod.failures(0))["uid-0"]["exitCode"] == code
    assert last_attempt(pod.log).text == cold(tmp_path, "python", "train.py").stdout
    pod.order(0, protocol.EXIT)
    assert pod.process.wait() == code


def test_what_read_a_variable_that_has_changed_is_imported_again(start, tmp_path):
    (tmp_path / "ahead.py").write_text("import os\nSIZE = os.environ.get('SIZE')")
    pod = start(script="import ahead; exit(int(ahead.SIZE or 1))", preload=["ahead"])
    until(lambda: pod.failures(0))
    pod.order(1, env=[["SIZE", "5"]])
    assert until(lambda: pod.failures(1))["uid-0"]["exitCode"] == 5


@pytest.mark.parametrize(
    ("ahead", "why"),
    [
        ("import missing", "No module named 'missing'"),
        ("import threading; threading.Timer(99, print).start()", "starts a thread"),
    ],
)
def test_a_preload_that_cannot_be_forked_means_a_cold_start(start, tmp_path, ahead, why):
    (tmp_path / "ahead.py").write_text(ahead)
    pod = start(script="print('trained')", preload=["ahead"])
    assert (pod.process.wait(), why in pod.log, "trained" in pod.log) == (0, True, True)


@pytest.mark.parametrize("preload", [[], ["json"]])
def test_the_kubelets_signal_reaches_the_command_and_ends_the_pod(start, preload):
    script = "import signal; signal.signal(15, lambda *_: exit(3)); print('ready'); signal.pause()"
    pod = start(script=script, preload=preload)
    until(lambda: "ready" in pod.log)
    pod.process.terminate()
    assert pod.process.wait() == 3


def test_an_order_changes_only_what_a_new_pod_would_have_otherwise():
    def order(size, *more):
        env = [["SIZE", size], ["TEXT", "$(SIZE) $$(SIZE) $(NONE)"], ["PATH", "/a"], *more]
        return {"env": env, "command": ["run", "$(SIZE)"]}

    env = {"SIZE": "2", "TEXT": "2 $(SIZE) $(NONE)", "PATH": "/venv:/a", "ONLY_WITH_TWO": "1"}
    invocation = Invocation(["run", "2"], env, order("2", ["ONLY_WITH_TWO", "1"]))
    scaled = {"SIZE": "3", "TEXT": "3 $(SIZE) $(NONE)", "PATH": "/venv:/a"}
    assert invocation.of(order("3")) == (["run", "3"], scaled)


@pytest.mark.torch
@pytest.mark.slow
def test_the_process_group_outlives_its_model_as_in_a_cold_start(start, tmp_path):
    """A model that is the last to hold its Gloo group sometimes deadlocks as it is freed."""
    script = """
import gc, pathlib, torch, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
dist.destroy_process_group()
del model
gc.collect()
threads = [file.read_text() for file in pathlib.Path("/proc/self/task").glob("*/comm")]
print("group is alive:", any("gloo" in name for name in threads))
"""
    pod = start(script=script, preload=["torch"])
    assert pod.process.wait() == 0, pod.log
    assert "group is alive: True" in cold(tmp_path, "python", "train.py").stdout
    assert "group is alive: True" in pod.log
