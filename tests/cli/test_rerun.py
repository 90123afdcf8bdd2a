"""What `rerun` takes along from a stored job, on a real cluster."""

import pytest

import gpujob


@pytest.fixture
def client(user):
    with gpujob.Client(kubeconfig=user.kubeconfig) as client:
        yield client


def waits_for(job):
    return [entry.job for entry in job.spec.after]


def test_a_follower_runs_again_though_its_predecessor_is_gone(user, client):
    first = client.submit(gpujob.job(["true"], name="first", image="i"))
    client.wait(client.submit(gpujob.job(["echo", "ran"], name="next", after=first)), timeout=60)
    client.delete(first)
    for flags in ("--name=again", "--replace"):
        result = user.gpujob("rerun", "next", flags)
        assert (result.exit_code, "ran" in result.stdout) == (0, True), result.stderr
        assert "not waiting for first, which is gone" in result.stderr


def test_a_rerun_still_waits_for_what_exists_or_is_asked_for(user, client):
    held = gpujob.job(["echo", "{n}"], name="held", image="i", suspend=True)
    client.submit_all([held, *gpujob.sweep(gpujob.job(like=held, name="lr"), {"n": [1]})])
    old = client.submit(gpujob.job(["true"], image="i", after=["held", "lr", "gone", "later"]))
    with pytest.warns(UserWarning, match="not waiting for gone"):
        new = client.rerun(old, after="later")
    assert waits_for(new) == ["held", "lr", "later"]
    assert [*new.metadata.annotations] == ["gpucloud.dev/user"]

    together = [gpujob.job(like=old), *(gpujob.job(like=held, name=n) for n in ("gone", "later"))]
    assert waits_for(client.submit_all(together)[0]) == waits_for(old)
    assert waits_for(client.rerun(old, after=[], suspend=True)) == []
    result = user.gpujob("rerun", old.name, "-d", "--name=fewer", "--unset=after=held")
    assert result.exit_code == 0, result.stderr
    assert waits_for(client.get("fewer")) == ["lr", "gone", "later"]


def test_the_variables_of_an_env_file_reach_a_job_and_its_rerun(user, client, tmp_path):
    (tmp_path / ".env").write_text("export A='zoë $(B)'\r\nB=2\r\n", encoding="utf-16")
    show = ("--", "sh", "-c", 'echo "<$A|$B>"')
    result = user.gpujob("run", "--name=a", "--image=i", f"--env-file={tmp_path}/.env", *show)
    assert "<zoë $(B)|2>" in result.stdout, result.stderr
    assert "zoë" not in gpujob.to_yaml(client.get("a"))
    assert "<zoë $(B)|>" in user.gpujob("rerun", "a", "--unset=env-file=B").stdout


def test_a_label_can_be_removed_from_a_job_that_runs_again_under_its_name(user, client):
    client.wait(client.submit(gpujob.job(["true"], name="a", image="i", label={"a": 1, "b": 2})))
    assert user.gpujob("rerun", "a", "-d", "--replace", "--unset=label=a").exit_code == 0
    assert client.get("a").metadata.labels == {"b": "2"}


def test_the_hint_to_fetch_a_reruns_outputs_names_no_needless_namespace(user, client):
    client.submit(gpujob.job(["true"], name="old", image="i", outputs="disk", suspend=True))
    assert "gpujob outputs new DEST\n" in user.gpujob("rerun", "old", "-d", "--name=new").stderr
