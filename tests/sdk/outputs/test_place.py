"""Which claim keeps a job's outputs, on a cluster that is not the local one."""

import pytest

import gpujob
from gpujob.api.facts.outputs import CLAIM_LABEL
from gpujob.api.reasons.first_cause import claim_trouble
from tests.support.commands import User


@pytest.fixture
def user(control_plane, tmp_path):
    with User(control_plane, tmp_path) as user:
        yield user


def make_claim(user, name, mode="ReadWriteMany"):
    spec = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
    metadata = {"name": name}
    user.create(
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}
    )


def test_the_place_is_the_flag_a_predecessors_the_default_or_a_volume(user, folder):
    def run(name, *flags):
        code = f"--code={folder({'f': ''})}"
        return user.gpujob("run", "-d", f"--name={name}", "--image=i", code, *flags, "true")

    def place(name, *flags):
        said, claim = run(name, *flags).stderr, user.job(name)["spec"]["outputs"].get("claim")
        assert (f"on the claim {claim}." in said) == bool(claim)
        return claim

    refused = run("none")
    assert refused.exit_code == 1
    assert "gpujob volume create gpujob-outputs" in refused.stderr
    assert "--no-outputs" in refused.stderr
    assert not user.kubectl("get", "gj,pvc,secrets", "-o=name").stdout
    assert place("declined", "--no-outputs") is None
    assert user.gpujob("rerun", "-d", "declined").exit_code == 0

    make_claim(user, "data")
    assert place("volume", "--volume=data:/data", "--volume=later:/later") == "data"
    assert user.kubectl("get", "pvc", "-l", CLAIM_LABEL, "-o=name").stdout.endswith("/data\n")
    make_claim(user, "gpujob-outputs")
    assert place("default", "--volume=data:/data", "--after=declined") == "gpujob-outputs"
    assert place("follower", "--after=volume") == "data"
    assert place("named", "--after=volume", "--outputs=other") == "other"

    for name, mode in (
        ("node", "ReadWriteOnce"),
        ("pod", "ReadWriteOncePod"),
        ("ro", "ReadOnlyMany"),
    ):
        make_claim(user, name, mode)
        ran = run(name, f"--outputs={name}", "--replicas=2")
        assert (ran.exit_code, f"the claim {name}, which" in ran.stderr) == (name != "node", True)
    assert "may still be writing" in user.gpujob("rerun", "--resume", "default").stderr


@pytest.mark.parametrize(
    ("reason", "words", "trouble"),
    [
        ("OutputsFailed", "mkdir: Permission denied", "is not writable"),
        ("OutputsFailed", "ln: Disk quota exceeded", "is full"),
        ("Error", "OSError: [Errno 28] No space left on device", "is full if it was writing there"),
        ("Error", "KeyError: 'space'", ""),
    ],
)
def test_a_failure_names_a_claim_that_is_full_or_not_writable(reason, words, trouble):
    failure = gpujob.Failure(time=None, attempt=0, reason=reason, message=words)
    said = claim_trouble(gpujob.job(["true"], outputs="disk"), failure)
    assert said.endswith(trouble)
    assert ("The claim disk" in said) == bool(trouble)
