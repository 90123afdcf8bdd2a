"""Who submitted a job and from which commit, and how the history's records are selected."""

import subprocess

import pytest

import gpujob
from gpujob.sdk.jobs.history import selecting
from gpujob.sdk.jobs.provenance import with_user


def git(folder, *words):
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", *settings, *words], cwd=folder, text=True).strip()


def recorded(folder):
    code = gpujob.job(["true"], code=folder).spec.code
    return code.commit, code.dirty


def test_code_has_its_commit_and_is_dirty_only_by_changes_in_its_own_folder(folder):
    top = folder({"a/train.py": "", "b/train.py": "", "build/train.py": "", ".gitignore": "build"})
    assert recorded(top) == ("", False)
    git(top, "init", "-q")
    assert recorded(top) == ("", False)
    git(top, "add", ".")
    git(top, "commit", "-qm", "first")
    commit = git(top, "rev-parse", "HEAD")
    (top / "b/new.py").write_text("")
    found = [recorded(top / name) for name in ("a", "b", "build")]
    assert found == [(commit, False), (commit, True), ("", False)]


def test_a_copy_of_a_colleagues_job_is_its_submitters(monkeypatch):
    monkeypatch.setenv("GPUJOB_USER", "Zoë Ada")
    copy = with_user({"metadata": {"annotations": {"gpucloud.dev/user": "bob", "a": "b"}}})
    assert copy["metadata"]["annotations"] == {"gpucloud.dev/user": "Zoë Ada", "a": "b"}


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        *((text, True) for text in ("", "team==a,n", "x!=1", "team in (b, a),!x", "n>2", "index")),
        *((text, False) for text in ("team=b", "team notin (a)", "!team", "n<3", "team=a,x", "x=")),
    ],
)
def test_records_are_selected_as_the_api_server_selects_jobs(selector, matches):
    assert selecting(selector)({"team": "a", "n": "3", "index": ""}) is matches
