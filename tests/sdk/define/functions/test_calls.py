"""What travels with a function."""

import functools
import json
import linecache
import math
import subprocess
import sys
import xml.dom.minidom
from collections import OrderedDict as Ordered
from dataclasses import dataclass
from pathlib import Path
from threading import Lock

import pytest

import gpujob
from gpujob.sdk.define.functions import calls

SIZES = {"a": (1, math.inf), "b": {2}}
lock = Lock()


def twice(function):
    @functools.wraps(function)
    def wrapper(*args, **options):
        return 2 * function(*args, **options)

    return wrapper


@dataclass
class Model:
    width: int = len(SIZES)

    def size(self):
        return factorial(self.width + 1)


def factorial(n):
    return n * factorial(n - 1) if n else 1


def called(function, **args):
    """In a process that cannot import this file."""
    env = calls.variables_for(function, args) | {"GPUJOB_INDEX": "0"}
    _, *words = calls.command_for(several_in_a_pod=False)
    ran = subprocess.run([sys.executable, "-I", *words], env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return calls.result_in(None, ran.stdout.splitlines())


def test_it_takes_along_what_it_uses_and_nothing_else():
    offset = 10

    @twice
    def work(extra, unused: object = None) -> Lock:
        lock = """a
        b"""
        tag = xml.dom.minidom.parseString("<t/>").firstChild.tagName
        return [Model().size() + offset + extra, Ordered(SIZES)["a"][1], tag, lock]

    assert called(work, extra=1) == work(1) == [17, math.inf, "t", "a\n        b"] * 2


def test_a_notebooks_cells_have_their_source_only_in_memory(monkeypatch):
    notebook = {"__name__": "__main__"}
    cells = "class Net:\n    def __call__(self):\n        return RATE\n", "RATE = 0.5"
    for number, cell in enumerate((*cells, "async def train():\n    return Net()()\n")):
        name = f"<cell {number}>"
        monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(True), name))
        exec(compile(cell, name, "exec"), notebook)
    assert called(notebook["train"]) == 0.5


def test_a_plain_prompt_is_named_as_the_cause():
    exec(compile("def train(): ...", "<stdin>", "exec"), prompt := {"__name__": "prompt"})
    with pytest.raises(gpujob.InvalidJob, match="prompt keeps no source of train"):
        gpujob.job(prompt["train"])


def locked():
    return lock.locked()


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        (lambda: 1, {}, "a lambda cannot be sent"),
        (Model().size, {}, "not a plain function"),
        (locked, {}, "uses the variable lock"),
        (factorial, {"m": 1}, "fit factorial: missing a required argument: 'n'"),
        (factorial, {"n": {1}}, "must be JSON"),
        (factorial, {"n": "x" * 200_000}, "args may take 120,000 bytes"),
    ],
)
def test_what_cannot_travel_is_refused_at_once(function, args, message):
    with pytest.raises(gpujob.InvalidJob, match=message):
        gpujob.job(function, args=args)


def test_under_pytorch_each_gpu_gets_a_rank():
    job = gpujob.job(factorial, args={"n": 1}, gpus=8, plugins=["pytorch"])
    assert (job.metadata.generate_name, job.spec.command[0]) == ("factorial-", "torchrun")


def test_a_result_may_hold_what_training_code_returns():
    def work():
        return {"best": Path("/data/best.pt"), "seen": {1}, "model": Model(3)}

    assert called(work) == {"best": "/data/best.pt", "seen": [1], "model": {"width": 3}}


def test_a_sweep_gives_a_function_values_of_their_own_types():
    def work(lr, tag): ...

    job = gpujob.job(work, args={"lr": "{lr}", "tag": 'at "{lr}'})
    members = gpujob.sweep(job, {"lr": [1e-3, None, [1], 'a"b', Path("p")]})
    texts = [v["value"] for m in members for v in m.spec.env if v["name"] == calls.ARGS_VARIABLE]
    assert [json.loads(text)["lr"] for text in texts] == [1e-3, None, [1], 'a"b', "p"]
    assert json.loads(texts[3])["tag"] == 'at "a"b'
    with pytest.raises(gpujob.InvalidJob, match=r'args=\{"tag": "\{tag\}"\}'):
        gpujob.sweep(job, {"tag": [1]})
