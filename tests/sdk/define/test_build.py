import pytest

import gpujob
from gpujob.api.types.policies import Action, Event, Policy
from tests.support.commands import documents, script


@pytest.mark.parametrize(
    ("command", "prefix"),
    [
        (["torchrun", "--standalone", "src/Pre_Train.py"], "pre-train-"),
        (["/usr/bin/env"], "env-"),
        (["python", "01_load.py"], "load-"),
        (["訓練"], "job-"),
        (["x" * 100], "x" * 24 + "-"),
        ([], "job-"),
    ],
)
def test_a_generated_name_is_valid_and_recalls_the_command(command, prefix):
    assert gpujob.job(command, plugins=["pytorch"]).metadata.generate_name == prefix


def test_other_fields_go_by_their_python_names():
    policy = Policy(Action.RESTART_JOB, Event.STALLED)
    spec = gpujob.job(["true"], stall_timeout="10m", policies=[policy]).spec
    assert (spec.stall_timeout, spec.policies) == ("10m", (policy,))


def test_every_mistake_is_reported_at_once():
    with pytest.raises(gpujob.InvalidJob) as caught:
        gpujob.job(["true"], gpus=-1, max_retries=2)
    assert {mistake.field for mistake in caught.value.mistakes} == {"spec.gpus", "spec.maxRetries"}


def test_a_command_in_one_string_is_refused():
    with pytest.raises(TypeError, match="command must be a list"):
        gpujob.job("python train.py")


def test_load_warns_of_what_it_skips(tmp_path):
    other = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}
    (tmp_path / "jobs.yaml").write_text(documents(script("true", "a"), other, script("true", "b")))
    with pytest.warns(UserWarning, match="skipped ConfigMap settings"):
        assert [job.name for job in gpujob.load(tmp_path)] == ["a", "b"]


def test_every_exported_name_exists_and_no_other():
    assert [getattr(gpujob, name).__name__ for name in gpujob.__all__] == gpujob.__all__
    assert not hasattr(gpujob, "Clinet")
