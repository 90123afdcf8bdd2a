import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import gpujob

JOB = gpujob.job(
    ["python", "t.py", "--lr={lr}", '{"a": {lr}}', "{other}"], name="s", env={"SEED": "{seed}"}
)


def test_each_combination_is_a_job():
    jobs = gpujob.sweep(JOB, {"lr": [0.1, "{seed}$(X)"], "seed": range(2)}, max_parallel=3)
    assert [(job.name, job.spec.command[2], job.spec.env[0]["value"]) for job in jobs] == [
        ("s-0", "--lr=0.1", "0"),
        ("s-1", "--lr=0.1", "1"),
        ("s-2", "--lr={seed}$$(X)", "0"),
        ("s-3", "--lr={seed}$$(X)", "1"),
    ]
    first = jobs[0]
    assert first.spec.command[3:] == ('{"a": 0.1}', "{other}")
    assert (first.spec.concurrency.group, first.spec.concurrency.limit) == ("s", 3)
    assert first.metadata.labels == {"gpucloud.dev/sweep": "s"}
    parameters = json.loads(first.metadata.annotations["gpucloud.dev/parameters"])
    assert parameters == {"lr": "0.1", "seed": "0"}


def test_a_sweep_with_no_name_gets_one_of_its_own():
    job = gpujob.job(["python", "train.py", "{n}"])
    one, other = (gpujob.sweep(job, {"n": [1]})[0].name for _ in range(2))
    assert (one[:6], one[-2:], one != other) == ("train-", "-0", True)


@pytest.mark.parametrize(
    ("parameters", "limit", "words"),
    [
        ({"rl": [1]}, None, "neither the command nor a variable has {rl}"),
        ({"lr": []}, None, "has no values"),
        ({}, None, "no parameter"),
        ({"lr": range(10**9), "seed": range(9)}, None, "too many"),
        ({"lr": [1]}, 0, "limit: must be at least 1"),
    ],
)
def test_a_sweep_that_makes_no_sense_is_refused(parameters, limit, words):
    with pytest.raises(gpujob.InvalidJob) as refusal:
        gpujob.sweep(JOB, parameters, max_parallel=limit)
    assert words in str(refusal.value)


def test_after_takes_names_and_jobs():
    waits = gpujob.job(["true"], after=["a", JOB, {"job": "b", "condition": "Finished"}]).spec.after
    assert [(w.job, w.condition[0]) for w in waits] == [("a", "S"), ("s", "S"), ("b", "F")]
    assert gpujob.job(["true"], after="a").spec.after == waits[:1]


def commands(words, values, **options):
    return [job.spec.command for job in gpujob.sweep(gpujob.job(words, **options), {"x": values})]


def test_other_programs_syntax_stays_around_a_placeholder():
    words = ["t", "{x}", "${x}", "{{x}}", "${oc.env:A,{x}}", "{a:{x}}", "{{x},2}", "{x:.2f}"]
    filled = ("t", "1", "$${x}", "{{x}}", "$${oc.env:A,1}", "{a:1}", "{1,2}", "{x:.2f}")
    assert commands(words, [1]) == [filled]


def test_setup_and_the_image_are_filled_too():
    job = gpujob.job(["true"], image="torch:{v}", setup="pip install torch=={v}")
    [spec] = (job.spec for job in gpujob.sweep(job, {"v": ["2.10"]}))
    assert (spec.image, spec.setup) == ("torch:2.10", "pip install torch==2.10")


def test_values_are_written_as_python_would_read_them():
    values = [np.float32(0.1), np.arange(2), [np.int64(8), Path("a")], (1, 2), Path("/b"), None]
    written = ["0.1", "[0, 1]", "[8, 'a']", "(1, 2)", "/b", "None"]
    assert [words[1] for words in commands(["t", "{x}"], values)] == written


@pytest.mark.parametrize("values", ["ab", {"values": [1]}, 3, [print], [object()], [b"a"]])
def test_what_has_no_text_or_is_no_list_is_refused(values):
    with pytest.raises(TypeError, match="the parameter x"):
        commands(["t", "{x}"], values)


@pytest.mark.parametrize(
    "text",
    [
        "printf %s {x}",
        'printf %s "{x}"',
        "printf %s '{x}'",
        "# it's a comment\nd=$(pwd); printf %s {x}",
        "cat <<END >/dev/null\nit's\nEND\nprintf %s {x}",
        "true a#b '#' # it's first\nprintf %s {x}",
    ],
)
def test_a_shell_gets_each_value_as_it_was_typed(text):
    values = ["[8, 8]", '{"a": 1}', "it's", "$HOME `id` \\n", "a;b", "*", "-1", "", "a\nb"]
    jobs = gpujob.sweep(
        gpujob.job(["bash", "-o", "pipefail", "-ec", text], setup=text), {"x": values}
    )
    for value, job in zip(values, jobs, strict=True):
        for script in job.spec.command[-1].replace("$$", "$"), job.spec.setup:
            assert subprocess.check_output(["sh", "-c", script], text=True) == value


def test_a_here_document_gets_a_value_without_quotes():
    [words] = commands(["sh", "-c", "cat <<END\ndims: {x}\nEND"], ['[8, "a"]'])
    assert words[2] == 'cat <<END\ndims: [8, "a"]\nEND'


def test_a_shells_own_variable_may_share_the_name():
    text = "echo ${x} {x}"
    assert commands(["sh", "-c", text], [1], env={"x": "{x}"})[0][2] == "echo $${x} 1"
    assert commands(["sh", "-c", "x={x}; echo ${x}"], [1])[0][2] == "x=1; echo $${x}"
    assert commands(["sh", "-c", "t 'a=${x}' x={x}"], [1])[0][2] == "t 'a=$${x}' x=1"


@pytest.mark.parametrize(
    ("words", "options", "value", "message"),
    [
        (["sh", "-c", "t ${x} > {x}.log"], {}, 1, "the shell reads $x, which nothing sets"),
        (["t", "${x}"], {}, 1, "${x} and {{x}} are left as they are"),
        (["t", "{x}"], {"workdir": "/runs/{x}"}, 1, "{x} is in working_dir"),
        (["sh", "-c", "t {x}"], {}, "--a 1", "one word of the shell, or several"),
        (["bash", "-c", "--", "sh -c 't {x}'"], {}, "a b", "the shell could change the value"),
        (["sh", "-c", 'echo "$(t {x})"'], {}, "a;b", "the shell could change the value"),
    ],
)
def test_a_placeholder_that_would_go_wrong_is_refused(words, options, value, message):
    with pytest.raises(gpujob.InvalidJob, match=re.escape(message)):
        commands(words, [value], **options)
