"""Logs that outlive their pods, and the claim that holds them, on the local cluster."""

import json

import pytest

import gpujob
from gpujob.kube import Client
from gpujob.kube import client as kube
from gpujob.sdk.logs import Gap, whole
from tests.e2e.test_node_loss import without
from tests.support.cluster import jobs_path
from tests.support.commands import eventually

pytestmark = pytest.mark.slow

# Each attempt prints three lines. The first waits to be suspended, and the second crashes.
TRAIN = """
for step in 1 2 3; do echo "rank $GPUJOB_INDEX attempt $GPUJOB_ATTEMPT line $step"; done
touch "printed-$GPUJOB_ATTEMPT-$GPUJOB_INDEX"
until [ -e "printed-$GPUJOB_ATTEMPT-$((1 - GPUJOB_INDEX))" ]; do sleep 0.05; done
case $GPUJOB_ATTEMPT in 0) sleep 600 ;; 1) exit 3 ;; esac
"""


def printed(rank, *attempts):
    return [f"rank {rank} attempt {a} line {step}" for a in attempts for step in (1, 2, 3)]


def texts(client, job, **filters):
    return [line.text for line in client.logs(job, **filters)]


def test_every_line_outlives_rotation_restarts_and_deletion(user, client, folder, monkeypatch):
    assert user.gpujob("volume", "create", "disk", "--size=1Gi").exit_code == 0
    options = {"code": folder({"train.sh": TRAIN}), "image": "i", "outputs": "disk"}
    private = {"gpucloud.dev/log-excerpts": "false"}
    modes = {"anew": False, "in-place": True}
    for name, in_place in modes.items():
        size = {"replicas": 2, "max_retry": 1, "restart_in_place": in_place}
        client.submit(gpujob.job(["sh", "train.sh"], name=name, **options, **size))
    secret = gpujob.job(["echo", "secret"], name="private", **options)
    secret.metadata.annotations.update(private)
    client.submit(secret)
    for name in modes:
        eventually(lambda name=name: len(texts(client, name)) == 6)

    with monkeypatch.context() as patch:  # The local node never rotates, so this leaves one line.
        whole_log = Client.logs
        patch.setattr(Client, "logs", lambda *a, **k: whole_log(*a, **k | {"tail_lines": 1}))
        assert texts(client, "anew", ranks=[1]) == printed(1, 0)
    refused = user.gpujob("volume", "delete", "disk")
    assert (refused.exit_code, "in use by anew" in refused.stderr) == (1, True)

    for name in modes:
        client.wait(name, until="Running")
        client.suspend(name)
    for name in modes:
        client.wait(name, until="Suspended")
        client.resume(name)
    client.wait([*modes, "private"])
    assert texts(client, "anew", ranks=[0], tail=4) == printed(0, 1, 2)[-4:]
    assert user.gpujob("delete", *modes, "private").exit_code == 0

    ran = user.gpujob("logs", "anew", "--no-prefix")
    assert sorted(ran.stdout.splitlines()) == printed(0, 0, 1, 2) + printed(1, 0, 1, 2)
    assert texts(client, "in-place", ranks=[1], attempt=1) == printed(1, 1)
    assert texts(client, "private") == []
    refused = user.gpujob("volume", "delete", "disk")
    assert (refused.exit_code, "holds the outputs of 3 runs" in refused.stderr) == (1, True)
    [volume] = json.loads(user.gpujob("volume", "list", "-ojson").stdout)["items"]
    assert (volume["name"], volume["shared"], volume["usedBy"]) == ("disk", True, [])
    assert user.gpujob("volume", "delete", "disk", "--force").exit_code == 0
    eventually(lambda: not client.volume_list())


def test_a_job_that_was_never_seen_running_has_its_log_once_its_pod_is_gone(user, client, folder):
    client.wait(client.submit(gpujob.job(["echo", "kept"], name="job", code=folder({"f": ""}))))
    status, never = f"{jobs_path(user.namespace)}/job/status", {"status": {"runningTime": None}}
    user.cluster.call("PATCH", status, never, "merge-patch+json")
    user.kubectl("delete", "pod", "job")
    assert "runningTime" not in user.job()["status"]
    assert texts(client, "job") == ["kept"]


@pytest.mark.sandbox("a network to cut")
def test_a_node_that_is_cut_off_holds_no_log_up(user, client, folder, monkeypatch):
    """The reader pod keeps off the cordoned node at first, and so meets the silent one."""
    monkeypatch.setattr(kube, "_LOG_SECONDS", 3)
    monkeypatch.setattr(whole, "_CHECK_SECONDS", 1)
    code, on_it = folder({"f": ""}), {"kubernetes.io/hostname": "local-1"}
    command = ["sh", "-c", "echo kept; sleep 600"]
    job = client.submit(gpujob.job(command, name="job", code=code, node_selector=on_it))
    eventually(lambda: texts(client, job))
    made, create = [], Client.create

    def set_cordon(is_on):
        change = {"spec": {"unschedulable": is_on}}
        user.cluster.call("PATCH", "/api/v1/nodes/local-0", change, "merge-patch+json")

    async def note(self, resource, body, **options):
        if made:
            set_cordon(False)
        made.append(await create(self, resource, body, **options))
        return made[-1]

    monkeypatch.setattr(Client, "create", note)
    with without(user.cluster, "local-1"):
        set_cordon(True)
        try:
            assert texts(client, job) == ["kept"]
        finally:
            set_cordon(False)
        monkeypatch.setattr(whole, "claim_of", lambda _: None)
        [gap] = (item for item in client.logs_all([job]) if isinstance(item, Gap))
    assert "no answer came from its node, local-1" in str(gap)
    first, second, *_ = (json.dumps(pod["spec"].get("affinity")) for pod in made)
    assert ("local-1" in first, "local-1" in second) == (False, True)
