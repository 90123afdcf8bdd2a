import json
from base64 import b64decode

import pytest
from cryptography.hazmat.primitives import serialization

from tests.plugins.jobs import Rendered, mistakes, task

KEY = "-----BEGIN RSA PRIVATE KEY-----\nhunter2\n-----END RSA PRIVATE KEY-----"


def config(job, name="demo"):
    return b64decode(job.object("Secret", f"{name}-ssh")["data"]["config"]).decode()


def test_the_config_has_a_pattern_for_each_task():
    job = Rendered({"ssh": ["--ssh-port=2222"]}, task("a", hostname="fixed"), task("a-b", 2))
    assert config(job).splitlines() == [
        "StrictHostKeyChecking no",
        "UserKnownHostsFile /dev/null",
        "Host demo-a-b-* !*.*",
        "  HostName %h.demo",
        "  Port 2222",
        "Host demo-a-b-*.demo demo-a-b-*.demo.*",
        "  Port 2222",
        "Host fixed !*.*",
        "  HostName %h.demo",
        "  Port 2222",
        "Host fixed.demo fixed.demo.*",
        "  Port 2222",
    ]


def test_the_one_pod_of_a_short_form_is_known_by_the_jobs_name():
    assert "Host demo0 !*.*\n" in config(Rendered({"ssh": []}, name="demo0", replicas=1), "demo0")


def test_t17_the_config_is_the_same_at_any_size():
    configs = {config(Rendered({"ssh": []}, task("worker", count))) for count in (0, 1, 100_000)}
    assert len(configs) == 1


def test_the_generated_keys_are_a_fresh_pair():
    generate = Rendered({"ssh": []}).side("Secret", "demo-ssh").generate
    files = {name: b64decode(text) for name, text in generate().items()}
    assert files["id_rsa"].startswith(b"-----BEGIN RSA PRIVATE KEY-----")
    private = serialization.load_pem_private_key(files["id_rsa"], password=None)
    assert private.key_size == 2048
    assert serialization.load_ssh_public_key(files["id_rsa.pub"]) == private.public_key()
    assert files["authorized_keys"] == files["id_rsa.pub"]
    assert b64decode(generate()["id_rsa"]) != files["id_rsa"]


def test_t25_rendering_makes_no_key():
    job = Rendered({"ssh": []})
    assert set(job.object("Secret", "demo-ssh")["data"]) == {"config"}
    assert "PRIVATE" not in json.dumps(list(job.manifests.render()))


@pytest.mark.parametrize("path", ["/root/.ssh", "/home/user/.ssh"])
def test_t25_the_files_are_for_their_owner_only_at_any_path(path):
    init = [{"name": "setup", "image": "example/image"}]
    job = Rendered({"ssh": [f"--ssh-key-file-path={path}"]}, task("worker", initContainers=init))
    pod = job.pod("worker")
    names = ["id_rsa", "id_rsa.pub", "authorized_keys", "config"]
    items = [{"key": name, "path": f".ssh/{name}"} for name in names]
    secret = {"secretName": "demo-ssh", "items": items, "defaultMode": 0o600}
    assert pod.spec["volumes"] == [{"name": "demo-ssh", "secret": secret}]
    mount = {"name": "demo-ssh", "mountPath": path, "subPath": ".ssh"}
    assert [container["volumeMounts"] for container in pod.all_containers] == [[mount], [mount]]


@pytest.mark.parametrize(
    ("arguments", "way_out"),
    [
        ([f"--ssh-private-key={KEY}"], "--ssh-secret"),
        (["--ssh-private-key", KEY, "--ssh-public-key=ssh-rsa AAAA"], "--ssh-secret"),
        ([f"--ssh-privatekey={KEY}"], "did you mean --ssh-private-key?"),
        (["--ssh-privatekey", KEY], "did you mean --ssh-private-key?"),
        ([f"--ssh-private-key {KEY}"], "--name=value"),
        ([KEY], "--name=value"),
    ],
    ids=["joined", "apart", "misspelt", "misspelt-apart", "with-a-space", "bare"],
)
def test_t25_a_key_in_the_arguments_is_refused_and_not_repeated(arguments, way_out):
    (mistake,) = mistakes({"ssh": arguments})
    assert way_out in mistake
    assert "hunter2" not in mistake


def test_the_users_own_secret_supplies_the_keys():
    job = Rendered({"ssh": ["--ssh-secret=mine"]})
    assert job.side("Secret", "demo-ssh").generate is None
    projected = job.pod("worker").spec["volumes"][0]["projected"]
    assert projected["defaultMode"] == 0o600
    assert {
        item["path"]: (source["secret"]["name"], item["key"])
        for source in projected["sources"]
        for item in source["secret"]["items"]
    } == {
        ".ssh/id_rsa": ("mine", "id_rsa"),
        ".ssh/id_rsa.pub": ("mine", "id_rsa.pub"),
        ".ssh/authorized_keys": ("mine", "id_rsa.pub"),
        ".ssh/config": ("demo-ssh", "config"),
    }


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("--ssh-port=70000", "must be at most 65535"),
        ("--ssh-secret=Mine", "must be lower-case letters"),
        ("--ssh-secret=demo-ssh", "the job's own Secret"),
        ("--ssh-key-file-path=~/.ssh", "must be an absolute path"),
        ("--ssh-key-file-path=/a:b", "with no colon"),
    ],
)
def test_a_bad_value_is_refused(argument, words):
    (mistake,) = mistakes({"ssh": [argument]})
    assert words in mistake


@pytest.mark.parametrize(
    ("pod", "container", "is_refused"),
    [
        ({"runAsUser": 1000}, {}, True),
        ({}, {"runAsNonRoot": True}, True),
        ({"runAsUser": 1000, "fsGroup": 1000}, {}, False),
        ({"runAsUser": 1000}, {"runAsUser": 0}, False),
        ({"runAsNonRoot": False}, {}, False),
    ],
)
def test_t25_a_user_other_than_root_needs_a_group_to_read_the_key(pod, container, is_refused):
    worker = task("worker", 1, {"securityContext": container}, securityContext=pod)
    found = mistakes({"ssh": []}, worker)
    assert ["set securityContext.fsGroup" in mistake for mistake in found] == [True] * is_refused


def test_the_port_and_the_files_modes_can_be_as_another_operator_had_them():
    worker = task("worker", securityContext={"runAsUser": 1000})
    job = Rendered({"ssh": ["--ssh-port=0", "--ssh-readable-by-all"]}, worker)
    assert b"Port" not in b64decode(job.object("Secret", "demo-ssh")["data"]["config"])
    (volume,) = job.pod("worker").spec["volumes"]
    assert volume["secret"]["defaultMode"] == 0o644
