import json
from base64 import b64decode

import pytest
from cryptography.hazmat.primitives import serialization

from gpujob.manifests.pods import field_in_job
from tests.plugins.jobs import Rendered, mistakes, task, warnings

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


def test_the_config_is_the_same_at_any_size():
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


def test_rendering_makes_no_key():
    job = Rendered({"ssh": []})
    assert set(job.object("Secret", "demo-ssh")["data"]) == {"config"}
    assert "PRIVATE" not in json.dumps(list(job.manifests.render()))


def mounted_at(path, container):
    return [m["name"] for m in container.get("volumeMounts", ()) if m["mountPath"] == path]


def volume(pod, name):
    (found,) = (v for v in pod.spec["volumes"] if v["name"] == name)
    return found


@pytest.mark.parametrize("path", ["/root/.ssh", "/home/user/.ssh"])
def test_another_users_container_gets_files_for_their_owner_only(path):
    init = [
        {"name": "alike", "image": "example/image"},
        {"name": "image", "image": "other/image"},
        {"name": "user", "image": "example/image", "securityContext": {"runAsUser": 7}},
    ]
    job = Rendered({"ssh": [f"--ssh-key-file-path={path}"]}, task("worker", initContainers=init))
    pod = job.pod("worker")
    names = ["id_rsa", "id_rsa.pub", "authorized_keys", "config"]
    items = [{"key": name, "path": f".ssh/{name}"} for name in names]
    secret = {"secretName": "demo-ssh", "items": items, "defaultMode": 0o600}
    assert volume(pod, "demo-ssh")["secret"] == secret
    assert pod.init_containers[-1]["volumeMounts"] == [
        {"name": "demo-ssh", "mountPath": path, "subPath": ".ssh"}
    ]
    assert {c["name"]: mounted_at(path, c) for c in pod.all_containers} == {
        "gpujob-ssh": [],
        "alike": ["gpujob-ssh-copy"],
        "image": ["demo-ssh"],
        "user": ["demo-ssh"],
        "worker": ["gpujob-ssh-copy"],
    }


def test_a_pod_with_its_own_folder_gets_no_copy():
    own = {"volumeMounts": [{"name": "mine", "mountPath": "/root/.ssh"}]}
    worker = task("worker", 1, own, volumes=[{"name": "mine", "emptyDir": {}}])
    pod = Rendered({"ssh": []}, worker).pod("worker")
    assert (pod.init_containers, mounted_at("/root/.ssh", pod.containers[0])) == ([], ["mine"])


def test_a_refused_init_container_is_found_where_the_user_wrote_it():
    init = [{"name": "setup", "image": "i"}]
    job = Rendered({"ssh": []}, task("worker", initContainers=init)).manifests.job
    found = [field_in_job(job, "worker", f"spec.initContainers[{n}].image") for n in (0, 1)]
    assert [field.removeprefix("spec.tasks[0].template.spec.") for field in found] == [
        "containers[0].image",
        "initContainers[0].image",
    ]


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
def test_a_key_in_the_arguments_is_refused_and_not_repeated(arguments, way_out):
    (mistake,) = mistakes({"ssh": arguments})
    assert way_out in mistake
    assert "hunter2" not in mistake


def test_the_users_own_secret_supplies_the_keys():
    job = Rendered({"ssh": ["--ssh-secret=mine"]})
    assert job.side("Secret", "demo-ssh").generate is None
    projected = volume(job.pod("worker"), "demo-ssh")["projected"]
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
    ("pod", "container", "arguments", "is_linked"),
    [
        ({"runAsUser": 1000}, {}, [], True),
        ({}, {"runAsNonRoot": True}, [], True),
        ({"runAsUser": 1000}, {}, ["--ssh-key-file-path=/home/user/.ssh"], False),
        ({"runAsUser": 1000}, {"runAsUser": 0}, [], False),
        ({"runAsNonRoot": False, "fsGroup": 1000}, {}, [], False),
    ],
)
def test_a_user_other_than_root_finds_the_keys_or_is_told(pod, container, arguments, is_linked):
    bare = {"securityContext": container}
    worker = task("worker", 1, bare | {"command": ["sshd"]}, securityContext=pod)
    link = ["sh", "/etc/gpujob-ssh/.ssh/.link"] * is_linked
    assert Rendered({"ssh": arguments}, worker).container("worker")["command"] == [*link, "sshd"]
    found = warnings({"ssh": arguments}, task("worker", 1, bare, securityContext=pod))
    assert ["--ssh-key-file-path" in warning for warning in found] == [True] * is_linked


def test_other_plugins_see_the_command_as_it_was_written():
    command = ["ray", "start", "--head", "--block"]
    head = task("head", 1, {"command": command}, securityContext={"runAsUser": 1000})
    assert Rendered({"ssh": [], "ray": []}, head).container("head")["command"][2:] == command


def test_the_port_can_be_left_to_the_image():
    assert "Port" not in config(Rendered({"ssh": ["--ssh-port=0"]}))
