"""The SDK in a notebook: what it takes, how it refuses the rest, and what it prints."""

import inspect
import json
import re
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest

import gpujob
from gpujob.sdk.arguments import checked
from gpujob.sdk.insight import Point, Progress
from tests.sdk.insight.scenes import NOW, job
from tests.support.specs import short


def public_functions():
    methods = inspect.getmembers(gpujob.AsyncClient, inspect.isfunction)
    functions = [(name, getattr(gpujob, name)) for name in gpujob.__all__]
    return [f for name, f in (*methods, *functions) if inspect.isfunction(f) and name[0] != "_"]


@pytest.mark.parametrize("function", public_functions(), ids=lambda function: function.__name__)
async def test_every_public_function_names_a_wrong_argument(function):
    parameters = inspect.signature(function).parameters.values()
    plain = {"self": None, "command": ["true"], "edit": print, "port": 1, "replicas": 1}
    plain |= {"job": gpujob.job(["true"]), "jobs": [], "parameters": {}, "document": {}}
    needed = {
        p.name: plain.get(p.name, "text")
        for p in parameters
        if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }

    async def call(name, kind):
        given = needed | ({} if kind is inspect.Parameter.VAR_POSITIONAL else {name: object()})
        first = [given.pop("self")] if "self" in given else []
        result = function(*first, *([] if name in given else [object()]), **given)
        await (result if inspect.isawaitable(result) else result.__aenter__())

    for parameter in parameters:
        if parameter.name != "self":
            with pytest.raises(TypeError, match=rf"^\w+\(\): {parameter.name} must be "):
                await call(parameter.name, parameter.kind)


def test_numbers_and_paths_become_words():
    spec = gpujob.job(
        ["torchrun", Path("t.py"), "--lr", 0.1, np.float32(0.1), np.int64(3), np.str_("x")],
        env={"LR": np.float64(1e-5), "OUT": Path("/out")},
        gpus=np.int64(2),
        cpu=0.5,
        plugins="pytorch",
        workdir=Path("/app"),
        stall_timeout=timedelta(minutes=10),
        deadline="2d",
        max_retry=np.int32(3),
        suspend=np.True_,
        after=gpujob.job(["true"], name="first"),
    ).spec
    assert spec.command == ("torchrun", "t.py", "--lr", "0.1", "0.1", "3", "x")
    assert [variable["value"] for variable in spec.env] == ["1e-05", "/out"]
    assert json.dumps([spec.gpus, spec.max_retry, spec.suspend]) == "[2, 3, true]"
    assert (spec.stall_timeout, spec.active_deadline_seconds) == ("600s", 172_800)
    assert (spec.resources["requests"], spec.working_dir) == ({"cpu": "0.5"}, "/app")
    assert (list(spec.plugins), spec.after[0].job) == (["pytorch"], "first")


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"command": ["python", None]}, "command[1] must be text, not None"),
        ({"command": {"python", "t.py"}}, "command must be a list or a function"),
        ({"env": {"DEBUG": True}}, "env['DEBUG'] must be text, not True"),
        ({"gpus": True}, "gpus must be a whole number, not True"),
        ({"gpus": 0.5}, "gpus must be a whole number, not 0.5"),
        ({"queue": date(2026, 1, 2)}, "queue must be text"),
        ({"restart_in_place": 2}, "restart_in_place must be True or False, not 2"),
        ({"name": 5}, "name must be text, not 5"),
        ({"policies": [{"event": print}]}, "policies must be plain data"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(arguments, error):
    with pytest.raises(TypeError, match=re.escape(f"job(): {error}")):
        gpujob.job(**arguments)


def test_a_field_of_the_wrong_type_is_also_an_invalid_job():
    with pytest.raises(gpujob.InvalidJob, match="gpus must be a whole number"):
        gpujob.job(["true"], gpus="1")


def test_the_local_cluster_names_a_wrong_argument():
    with pytest.raises(TypeError, match=r"LocalCluster\(\): nodes must be a whole number"):
        gpujob.LocalCluster("2")


def test_a_path_stays_one_where_text_would_mean_something_else():
    @checked
    def copy(source: str | Path):
        return source

    assert copy(Path("job:file")) == Path("job:file")


def test_a_single_value_becomes_a_list_only_where_nothing_else_fits():
    @checked
    def take(either: str | list[str], only: list[str]):
        return either, only

    assert take("a", "b") == ("a", ["b"])
    assert take(iter("a"), {"b"}) == (["a"], ["b"])


def test_a_misspelt_keyword_is_told_the_keyword():
    with pytest.raises(gpujob.InvalidJob, match=r"max_retries; did you mean max_retry\?"):
        gpujob.job(["true"], max_retries=2)
    with pytest.raises(TypeError, match=r"logs\(\): there is no argument rank; did you mean ranks"):
        gpujob.AsyncClient.logs(None, "job", rank=0)


def test_a_warning_points_at_the_caller():
    with pytest.warns(UserWarning, match="write 16Mi") as caught:
        gpujob.job(["true"], memory="16m")
    assert caught[0].filename == __file__


def test_results_print_briefly():
    assert repr(job(short(64), "Running")) == "<GpuJob default/train: Running, 64 pods>"
    assert str(gpujob.job(["python", "t.py"])) == "<GpuJob t-: 1 pod>"
    curve = tuple(Point(NOW, step, None, 0.5) for step in range(2000))
    assert len(repr(Progress("default", "train", None, {}, metrics={"loss": curve}))) < 100
