"""A job's warnings are shown exactly once, by whichever way it comes."""

import pytest

import gpujob
from gpujob.api.model import Mistake
from gpujob.manifests import JobManifests
from tests.support.commands import documents, script

ADVICE = "this would leave GPUs idle"


@pytest.fixture
def user(user, tmp_path, monkeypatch):
    monkeypatch.setattr(JobManifests, "warnings", [Mistake(("spec",), ADVICE)])
    (tmp_path / "jobs.yaml").write_text(documents(script("true", "a"), script("false", "b")))
    return user


def test_each_command_prints_a_jobs_warning_once(user, tmp_path):
    flags = user.gpujob("run", "--detach", "--image=example/image:1", "--", "true")
    assert (flags.exit_code, flags.stderr) == (0, f"Warning: spec: {ADVICE}\n")
    for command in ["validate"], ["render"], ["convert"], ["run", "--detach"]:
        result = user.gpujob(*command, "-f", str(tmp_path / "jobs.yaml"))
        assert (result.exit_code, result.stderr.count(ADVICE)) == (0, 2)


@pytest.mark.parametrize(
    "make",
    [
        lambda _: [gpujob.job(["true"]), gpujob.job(["false"])],
        lambda folder: gpujob.load(folder / "jobs.yaml"),
        lambda _: [script("true", "a"), script("false", "b")],
    ],
    ids=["job", "load", "dict"],
)
def test_the_sdk_warns_once_for_each_job_and_points_at_the_caller(user, tmp_path, make):
    with (
        gpujob.Client(kubeconfig=user.kubeconfig) as client,
        pytest.warns(UserWarning, match=ADVICE) as caught,
    ):
        client.submit_all(make(tmp_path))
    assert sum(ADVICE in str(warning.message) for warning in caught) == 2
    assert {w.filename for w in caught if ADVICE in str(w.message)} == {__file__}
