"""`spec.stop` under real supervisors: who gets the signal, and at which point of training."""

import random
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gpujob.inpod import hook
from gpujob.inpod.hook.gpujob_stop import Agreement
from tests.inpod.pods import Pod, free_port, until

HOOK = str(Path(hook.__file__).parent)

# It saves slowly, and notes each signal.
TRAINER = """\
import os, signal, sys, time
told = []
signal.signal(getattr(signal, sys.argv[1]), lambda *_: told.append(1))
print("up", flush=True)
while not told:
    time.sleep(0.02)
time.sleep(0.5)
print("saved after", len(told), "signal", flush=True)
"""
RUN = "[sys.executable, 'train.py', sys.argv[1]]"
ON_SIGNAL = "signal.signal(getattr(signal, sys.argv[1]), lambda number, _: {})"
WRAPPERS = {
    "run": f"subprocess.run({RUN})",
    "own variables": f"subprocess.run({RUN}, env={{}})",
    "system": "os.system(f'python train.py {sys.argv[1]}')",
    "exits on the signal": f"{ON_SIGNAL.format('sys.exit(1)')}\nsubprocess.run({RUN}, timeout=600)",
    "reads its output": f"{ON_SIGNAL.format('os._exit(1)')}\n"
    f"for line in subprocess.Popen({RUN}, stdout=-1, text=True).stdout: print(line, flush=True)",
    "passes it on": f"{ON_SIGNAL.format('child.send_signal(number)')}\n"
    f"child = subprocess.Popen({RUN})\nwhile child.poll() is None: time.sleep(0.05)",
    "keeps it": f"{ON_SIGNAL.format('None')}\n"
    f"child = subprocess.Popen({RUN})\nwhile child.poll() is None: time.sleep(0.05)",
    "multiprocessing": "import multiprocessing, runpy\n"
    "multiprocessing.Process(target=runpy.run_path, args=['train.py']).start()",
}


@pytest.fixture
def start(tmp_path):
    pods = []

    def start(*command, stop_signal="SIGTERM", grace=120, **options):
        fields = {"hook": HOOK, "stop_signal": stop_signal, "stop_grace_seconds": grace}
        pods.append(
            Pod(tmp_path, command, port=0, index=len(pods), order_file="", **fields, **options)
        )
        return pods[-1]

    yield start
    for pod in pods:
        pod.process.terminate()
        pod.process.wait(120)


def stop_once_up(pod):
    until(lambda: "up\n" in pod.log)
    pod.process.terminate()
    return pod.process.wait(120), [line for line in pod.log.splitlines() if line.strip()]


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_trainer_behind_any_wrapper_gets_one_signal_and_the_time(start, tmp_path, name):
    (tmp_path / "train.py").write_text(TRAINER)
    commands = {
        kind: [sys.executable, "-c", f"import os, signal, subprocess, sys, time\n{code}", name]
        for kind, code in WRAPPERS.items()
    }
    commands["trap"] = ["bash", "-c", f"trap exit TERM INT; python train.py {name} | cat"]
    commands["timeout"] = ["timeout", "600", "python", "train.py", name]
    pods = [start(*command, stop_signal=name) for command in commands.values()]
    with ThreadPoolExecutor(len(pods)) as pool:
        ends = dict(zip(commands, pool.map(stop_once_up, pods), strict=True))
    assert ends == dict.fromkeys(commands, (143, ["up", "saved after 1 signal"]))


def test_a_trainers_forked_workers_do_not_run_its_handler(start):
    code = """\
import multiprocessing, os, signal, time
def save(*_):
    print("saved by", multiprocessing.current_process().name, flush=True)
    os._exit(0)
signal.signal(signal.SIGUSR1, save)
multiprocessing.Process(target=time.sleep, args=[3]).start()
print("up", flush=True)
time.sleep(600)
"""
    pod = start("python", "-c", code, stop_signal="SIGUSR1")
    assert stop_once_up(pod) == (143, ["up", "saved by MainProcess"])


def test_a_program_with_no_handler_dies_of_the_signal(start):
    pod = start("sh", "-c", "echo up; exec sleep 600", stop_signal="SIGUSR1")
    assert stop_once_up(pod) == (128 + signal.SIGUSR1, ["up"])


class Store(dict):
    """Runs each operation of PyTorch's store in its rank's turn, so a test can interleave them."""

    def __init__(self, others_move):
        self._others_move = others_move

    def add(self, key, amount):
        self._others_move()
        self[key] = self.setdefault(key, 0) + amount
        return self[key]

    def get(self, key):
        self._others_move()
        return self[key]

    def compare_set(self, key, expected, desired):
        self._others_move()
        if self.setdefault(key, b"") == expected.encode():
            self[key] = desired.encode()
        return self[key]


def test_ranks_that_hear_at_any_time_and_run_at_any_pace_pick_one_point():
    def play(seed):
        chance, size = random.Random(seed), 4
        at, heard, stopped, busy = [0] * size, set(), {}, set()

        def move():
            if not (free := sorted(set(range(size)) - busy - stopped.keys())):
                return
            busy.add(rank := chance.choice(free))
            if rank not in heard and chance.random() < 0.3:
                heard.add(rank)
                agreement.offer(at[rank] + 1)
            else:
                at[rank] += 1
                if rank in heard and agreement.is_at(at[rank]):
                    stopped[rank] = at[rank]
            busy.remove(rank)

        agreement = Agreement(Store(lambda: chance.random() < 0.3 and move()), size, "stop")
        for _ in range(2000):
            move()
        return len(stopped), len(set(stopped.values()))

    assert {play(seed) for seed in range(200)} == {(4, 1)}


# The handler's timer is Trainer's. Without agreement, the ranks hear many steps apart.
RANK = """\
import os, signal, sys, threading, time
import torch, torch.distributed as dist
told = []
signal.signal(signal.SIGTERM, lambda *_: threading.Timer(0.2, told.append, [1]).start())
dist.init_process_group("gloo")
model = torch.nn.Linear(1, 1)
if sys.argv[1] == "steps":
    model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
step = 0
while not told:
    step += 1
    time.sleep(0.01)
    if sys.argv[1] == "steps":
        model(torch.ones(1)).backward()
        optimizer.step()
    elif sys.argv[1] == "collectives":
        dist.all_reduce(torch.ones(1))
    if step % 20 == 0:
        print("at", step, flush=True)
print("stopped at", step, flush=True)
os._exit(0)  # Gloo can abort a Python that shuts down just after a collective.
"""


def start_two_ranks(start, kind, **options):
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    pods = [start("python", "-c", RANK, kind, env=env | {"RANK": r}, **options) for r in "01"]
    until(lambda: all("at 20" in pod.log for pod in pods))
    return pods


@pytest.mark.torch
@pytest.mark.parametrize("kind", ["steps", "collectives"])
def test_ranks_stop_at_one_step_though_their_pods_hear_far_apart(start, kind):
    first, second = start_two_ranks(start, kind)
    first.process.terminate()
    lines = second.log.count("\n")
    until(lambda: second.log.count("\n") > lines + 1)
    second.process.terminate()
    assert [pod.process.wait(120) for pod in (first, second)] == [143, 143]
    (last,) = {line for pod in (first, second) for line in pod.log.splitlines() if "stop" in line}
    assert last in first.log
    assert last in second.log


@pytest.mark.torch
def test_ranks_that_reach_no_common_point_get_the_signal_all_the_same(start):
    pods = start_two_ranks(start, "nothing", grace=2)
    for pod in pods:
        pod.process.terminate()
    assert [(pod.process.wait(120), "stopped at" in pod.log) for pod in pods] == [(143, True)] * 2
