"""How a function is called in the pod, and how its arguments and its result travel."""

import base64
import math
import zlib
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from threading import Lock

import numpy
import pytest

import gpujob
from gpujob.lifecycle.tracebacks import read_crash_report
from gpujob.sdk.define.code.staging import Staged
from gpujob.sdk.define.functions import calls, runner

TOKEN, UNUSED = "a-token-that-is-used", "a-token-that-is-not"


@dataclass
class Model:
    width: int


def show(**args):
    assert all(type(value).__name__ != "Model" or type(value) is Model for value in args.values())
    return repr(args)


def test_the_function_and_its_data_are_only_in_the_secret():
    def work(key):
        return TOKEN, key

    job = gpujob.job(work, args={"key": "an-argument"}, image="i")
    assert [entry for entry in job.spec.env if "value" in entry] == [
        {"name": calls.ARGS_VARIABLE, "value": "{}"}
    ]
    [secret] = Staged.of(job).variables.values()
    packed = (base64.b64decode(secret[name]) for name in (runner.FUNCTION, runner.ARGUMENTS))
    sent = b"".join(map(zlib.decompress, packed)).decode("latin-1")
    assert [text in sent for text in (TOKEN, "an-argument", UNUSED)] == [True, True, False]


def test_arguments_keep_their_types(result):
    args = {"a": (1, {2: b"3"}), "b": {1.5}, "c": Path("p"), "d": Model(1), "e": "{e} $(A)"}
    job = gpujob.job(show, args=args)
    assert result(job.spec.env) == repr(args)
    assert result(gpujob.job(like=job, args={"a": (Decimal(1),)}).spec.env) == show(a=(Decimal(1),))


def test_a_rank_of_the_users_own_does_not_hide_the_result(result):
    assert result(gpujob.job(show, env={"RANK": "8"}).spec.env) == "{}"


def test_a_result_keeps_tuples_and_keys_and_may_hold_what_training_code_returns(result):
    def work():
        exact = {1: (2, b"3"), (4,): None, "gpujob:tuple": [math.inf]}
        return exact, {"best": Path("/a"), "seen": {1}, "model": Model(3), "n": Counter([7])}

    converted = {"best": "/a", "seen": [1], "model": {"width": 3}, "n": {7: 1}}
    assert result(gpujob.job(work).spec.env) == (work()[0], converted)


def test_a_sweep_gives_a_function_values_of_their_own_types(result):
    job = gpujob.job(show, args={"lr": "{lr}", "tags": ['at "{lr}', "${lr} {{lr}} {other}"]})
    values = [1e-3, None, (8, {1: 2}), 'a"b', Path("p"), numpy.float64(0.5)]
    for value, member in zip([*values[:-1], 0.5], gpujob.sweep(job, {"lr": values}), strict=True):
        tags = [f'at "{value}', "${lr} {{lr}} {other}"]
        assert result(member.spec.env) == show(lr=value, tags=tags)
    with pytest.raises(gpujob.InvalidJob, match=r'args=\{"tag": "\{tag\}"\}'):
        gpujob.sweep(job, {"tag": [1]})


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        (Model(1).__eq__, {}, "not a plain function"),
        (lambda n: n, {"m": 1}, "missing a required argument: 'n'"),
        (show, {"n": Lock()}, "the argument n cannot be sent"),
        (show, {"n": numpy.random.default_rng(0).random(20_000)}, "argument n .* 120,000 bytes"),
    ],
)
def test_a_call_that_cannot_travel_is_refused_at_once(function, args, message):
    with pytest.raises(gpujob.InvalidJob, match=message):
        gpujob.job(function, args=args)


def test_under_pytorch_each_gpu_gets_a_rank():
    job = gpujob.job(show, gpus=8, plugins=["pytorch"])
    assert (job.metadata.generate_name, job.spec.command[0]) == ("show-", "torchrun")


def test_a_traceback_cites_the_users_file_and_line(script, pod, tmp_path):
    module = script("\n\nclass A:\n    def fail(self):\n        1 / 0\ndef main():\n    A().fail()")
    ran = pod(gpujob.job(module.main).spec.env)
    assert ran.returncode == 1
    assert [line.strip() for line in ran.stderr.splitlines() if line.strip(" ^~")] == [
        "The job's function raised:",
        "Traceback (most recent call last):",
        f'File "{tmp_path}/script.py", line 7, in main',
        "A().fail()",
        f'File "{tmp_path}/script.py", line 5, in fail',
        "1 / 0",
        "ZeroDivisionError: division by zero",
    ]


def test_the_program_can_be_started_again(script, pod):
    """By multiprocessing, and by its command line as Lightning does. Only the first one reports."""
    text = """
        import multiprocessing, os, subprocess, sys
        import other
        def work(n): return n * FACTOR + other.OFFSET
        FACTOR, other.OFFSET = 2, 10
        def main(n):
            if "CHILD" in os.environ:
                return print("child", work(n))
            subprocess.run([sys.executable, *sys.argv], env=os.environ | {"CHILD": "1"}, check=True)
            results = []
            for method in "spawn", "forkserver":
                with multiprocessing.get_context(method).Pool(1) as pool:
                    results += pool.map(work, [n])
            return results
    """
    ran = pod(gpujob.job(script(text, other="OFFSET = 0").main, args={"n": 1}).spec.env)
    assert ran.stdout.splitlines() == ["child 12", "gpujob: result 1/1 <[12, 12]>"], ran.stderr


def test_the_scripts_path_leads_into_the_jobs_code(script, result, tmp_path):
    module = script("def main(): return __file__", script="")
    assert result(gpujob.job(module.main).spec.env) == f"{tmp_path}/code/script.py"


def test_new_args_for_a_released_function_are_refused_since_it_would_not_get_them():
    [released] = gpujob.load(Path(__file__).parents[2] / "jobs/released_function.yaml")
    with pytest.raises(gpujob.InvalidJob, match="give its function along with args"):
        gpujob.job(like=released, args={"lr": 1})


def test_its_exception_is_the_cause_even_if_its_last_output_reaches_the_log_later(script, pod):
    main = script("def main():\n    print('step 1')\n    raise ValueError('diverged')").main
    ran = pod(calls.variables_for(main, {}))
    assert read_crash_report(ran.stderr + ran.stdout, 1).exception == "ValueError: diverged"
