import json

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
