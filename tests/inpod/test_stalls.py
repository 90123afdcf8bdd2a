"""What a real supervisor says of silent programs: which advance, and which only spin or wait."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from gpujob.api.reasons.stacks import StallAnswer
from gpujob.inpod import hook
from gpujob.inpod.supervisor import ranks
from tests.inpod.pods import Pod, free_port, until

TIMEOUT = 2
PAUSE = "time.sleep(0.05)"
ADVANCING = {
    "for loop": f"for step in range(10**6): {PAUSE}",
    "names": f"def main():\n for _, s in ((0, str(n)) for n in range(10**6)): {PAUSE}\nmain()",
    "while loop": f"step = 0\nwhile True: step += 1; {PAUSE}",
    "self": f"class A:\n n = 0\n def run(self):\n  while True: self.n += 1; {PAUSE}\nA().run()",
    "thread": f"def run():\n for n in range(10**6): {PAUSE}\nthreading.Thread(target=run).start()",
    "child": f"if os.fork(): os.wait()\nfor step in range(10**6): {PAUSE}",
    "own log": "os.system('while :; do echo step; sleep 0.1; done > train.log')",
}
STUCK = {
    "sleeps": "for step in range(9): time.sleep(600)",
    "spins": "os.nice(19)\nwhile True: pass",
    "counts its spins": "n = 0\nwhile True:\n for _ in [0]: n += 10**5\n time.sleep(0.01)",
    "polls": f"while not os.path.exists('never'):\n {PAUSE}",
    "deadlock": "lock = threading.Lock(); lock.acquire(); lock.acquire()",
    "heartbeat": f"def beat():\n for n in range(10**6): {PAUSE}\n"
    "threading.Thread(target=beat, daemon=True).start(); time.sleep(600)",
}


class Watched:
    """A pod, with the test as the controller that asks it."""

    def __init__(self, folder, index, code, **options):
        self._request = folder / f"request-{index}" / "request"
        self._request.parent.mkdir()
        self._ids = count(1)
        self.pod = Pod(
            folder,
            ["python", "-c", f"import os, threading, time\n{code}"],
            port=0,
            index=index,
            order_file="",
            hook=str(Path(hook.__file__).parent),
            stall_seconds=TIMEOUT,
            stacks_request=str(self._request),
            **options,
        )

    @property
    def answers(self):
        return list(filter(None, map(StallAnswer.read, self.pod.log.splitlines())))

    def ask(self):
        id_, draft = next(self._ids), self._request.with_name("draft")
        draft.write_text(json.dumps({"id": id_, "timeout": TIMEOUT}))
        draft.replace(self._request)
        return until(lambda: next((a for a in self.answers if a.stacks.id == id_), None))

    def until_stalled(self):
        """The ranks' stacks."""
        until(lambda: "up" in self.pod.log)
        while not (found := self.ask().ranks):
            time.sleep(TIMEOUT / 4)
        return found


@pytest.fixture
def watch(tmp_path):
    pods = []

    def watch(code, **options):
        pods.append(Watched(tmp_path, len(pods), code, **options))
        return pods[-1]

    yield watch
    for pod in (each.pod.process for each in pods):
        for process in (each for top in ranks.tree(pod.pid) for each in (*top.descendants, top)):
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
        pod.wait(60)


def side_by_side(function, pods):
    with ThreadPoolExecutor(len(pods)) as pool:
        return dict(zip(pods, pool.map(function, pods.values()), strict=True))


def test_programs_that_advance_are_told_from_those_that_spin_or_wait(watch):
    advancing = {name: watch(f"print('up')\n{code}") for name, code in ADVANCING.items()}
    until(lambda: all("up" in each.pod.log for each in advancing.values()))
    stuck = {name: watch(f"print('up')\n{code}") for name, code in STUCK.items()}
    stacks = side_by_side(Watched.until_stalled, stuck)
    assert {found[0].at.file for found in stacks.values()} == {"<string>"}
    # These have by now been silent for longer.
    is_idle = side_by_side(lambda each: each.ask().idle >= TIMEOUT, advancing)
    assert is_idle == dict.fromkeys(advancing, False)


def test_a_pod_says_unasked_that_its_stall_is_over(watch, tmp_path):
    watched = watch(f"print('up')\n{STUCK['polls']}\n{ADVANCING['for loop']}")
    watched.until_stalled()
    (tmp_path / "never").touch()
    until(lambda: watched.answers[-1].idle == 0)


def test_looking_at_a_program_changes_none_of_its_variables(watch, tmp_path):
    code = f"""
import weakref
class Tensor: pass
def wait():
    tensor = Tensor()
    alive = weakref.ref(tensor)
    print("up")
    while not os.path.exists("go"): {PAUSE}
    del tensor
    return alive()
def main(rate=1):
    settings = locals()
    later = 2
    print("result", wait(), list(settings))
main()
"""
    watched = watch(code)
    watched.until_stalled()
    (tmp_path / "go").touch()
    assert watched.pod.process.wait(60) == 0
    assert "result None ['rate']" in watched.pod.log


@pytest.mark.torch
def test_ranks_advance_by_collectives_or_steps_and_not_by_counting_their_retries(watch, tmp_path):
    code = f"""
import torch, torch.distributed as dist
dist.init_process_group("gloo")
optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], 0.1)
print("up")
def agree(name):
    dist.all_reduce(seen := torch.tensor(int(os.path.exists(name))))
    return seen
while not agree("step"): {PAUSE}
while not os.path.exists("hang"): optimizer.step(); {PAUSE}
tries = 0
while dist.get_rank(): tries += 1; {PAUSE}
dist.barrier()
"""
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    pods = [watch(code, env=env | {"RANK": rank}) for rank in "01"]
    until(lambda: all("up" in each.pod.log for each in pods))
    for stage in ("step", "hang"):
        watch("print('up'); time.sleep(600)").until_stalled()  # So a whole timeout has passed.
        assert [each.ask().idle < TIMEOUT for each in pods] == [True, True]
        (tmp_path / stage).touch()
    found = [each.until_stalled()[0] for each in pods]
    assert [(rank.in_collective, rank.steps > 0) for rank in found] == [(True, True), (False, True)]
