"""How a container's command is run, and how its end is reported."""

from pathlib import Path

import pytest

from gpujob.kube import CONFIG_MAPS, EVENTS, SECRETS
from tests.local.support import (
    conditions,
    container_status,
    python,
    sh,
    terminated,
    wait_for_file,
    waiting,
)
from tests.support.namespaces import has_sandboxes


async def test_a_command_runs_in_the_users_folder_and_python(pods, local_cluster):
    script = "import os, pytest; print(pytest.__file__); open('result', 'w').write(os.getcwd())"
    assert await pods.output("a", python(script)) == [pytest.__file__]
    assert Path((local_cluster.workdir / "result").read_text()) == local_cluster.workdir


async def test_status_is_what_a_kubelet_writes(pods, tmp_path):
    await pods.create("a", sh(wait_for_file(tmp_path / "go")))
    pod = await pods.ready("a")
    running = container_status(pod)
    assert pod["status"]["phase"] == "Running"
    assert pod["status"]["podIP"].startswith("10.244." if has_sandboxes() else "127.")
    assert set(conditions(pod).values()) == {"True"}
    assert len(conditions(pod)) == 5
    assert (running["started"], running["ready"], running["restartCount"]) == (True, True, 0)

    (tmp_path / "go").touch()
    pod = await pods.ended("a")
    assert pod["status"]["phase"] == "Succeeded"
    assert conditions(pod)["Ready"] == "False"
    end = terminated(pod)
    assert (end["exitCode"], end["reason"]) == (0, "Completed")
    assert pod["status"]["startTime"] <= end["startedAt"] <= end["finishedAt"]
    assert end["startedAt"] == running["state"]["running"]["startedAt"]


@pytest.mark.parametrize(
    ("command", "code", "reason", "message"),
    [
        (["sh", "-c", "exit 7"], 7, "Error", ""),
        (["sh", "-c", "exit 1"], 1, "Error", ""),
        (["sh", "-c", "kill -KILL $$$$"], 137, "Error", ""),
        (["sh", "-c", "kill 0"], 143, "Error", ""),
        (["sh", "-c", "no-such-program"], 127, "Error", ""),
        (["no-such-program"], 128, "StartError", '"no-such-program": executable file not found'),
        (["/etc/passwd"], 128, "StartError", "Permission denied"),
        (["sh", "a\0b"], 128, "StartError", " byte"),
        (None, 128, "StartError", "has no command"),
    ],
)
async def test_a_command_that_fails_or_cannot_start_gets_its_exit_code_and_reason(
    pods, command, code, reason, message
):
    await pods.create("a", {"name": "main", "image": "ignored", "command": command})
    pod = await pods.ended("a")
    end = terminated(pod)
    assert (pod["status"]["phase"], end["exitCode"], end["reason"]) == ("Failed", code, reason)
    assert message in end.get("message", "")


async def test_what_a_command_leaves_running_ends_with_it(pods, tmp_path):
    lock = f"import fcntl; fcntl.flock(f := open('{tmp_path}/lock', 'w'), fcntl.LOCK_EX)"
    leave_a_child = f"{lock}; import os, time; os.fork() or (os.setsid(), time.sleep(1000))"
    await pods.output("a", python(leave_a_child))
    assert await pods.output("b", python(f"{lock}; print('free')")) == ["free"]


async def test_a_termination_message_is_the_file_or_on_failure_the_logs_end_if_asked(pods):
    fallback = {"terminationMessagePolicy": "FallbackToLogsOnError"}
    await pods.create(
        "a",
        sh("printf said > /dev/termination-log; echo logged; exit 1", "written", **fallback),
        sh("seq 200; exit 1", "from-logs", **fallback),
        sh("echo logged", "success", **fallback),
        sh("echo logged; exit 1", "no-fallback"),
        sh("printf there > /why/text", "elsewhere", terminationMessagePath="/why/text"),
    )
    statuses = (await pods.ended("a"))["status"]["containerStatuses"]
    assert {each["name"]: each["state"]["terminated"].get("message") for each in statuses} == {
        "written": "said",
        "from-logs": "".join(f"{line}\n" for line in range(121, 201)),
        "success": None,
        "no-fallback": None,
        "elsewhere": "there",
    }


async def test_variables_come_from_every_source_and_references_are_expanded(pods):
    await pods.add(CONFIG_MAPS, "settings", data={"rate": "0.1"})
    await pods.add(SECRETS, "login", stringData={"token": "hush"})
    memory = {"resource": "limits.memory", "divisor": "1Mi"}
    optional = {"name": "absent", "key": "k", "optional": True}
    env = [
        {"name": "A", "value": "a"},
        {"name": "B", "value": "$(A) $$(A) $(C) $(PATH)"},
        {"name": "C", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "rate"}}},
        {"name": "D", "valueFrom": {"secretKeyRef": {"name": "login", "key": "token"}}},
        {"name": "E", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['team']"}}},
        {"name": "F", "valueFrom": {"resourceFieldRef": memory}},
        {"name": "G", "valueFrom": {"secretKeyRef": optional}},
    ]
    container = sh(
        'printf "%s\\n" "$B" "$C" "$D" "$E" "$F" "${G-unset}" "$MY_rate" "$0" "$PYTHONUNBUFFERED"',
        args=["$(D)"],
        env=env,
        envFrom=[{"prefix": "MY_", "configMapRef": {"name": "settings"}}],
        resources={"limits": {"memory": "2Gi"}},
    )
    lines = await pods.output("a", container, labels={"team": "vision"})
    expected = ["0.1", "hush", "vision", "2048", "unset", "0.1", "hush", "1"]
    assert lines == ["a $(A) $(C) $(PATH)", *expected]


async def test_a_missing_key_holds_the_container_until_it_appears(pods):
    await pods.add(CONFIG_MAPS, "settings", data={})
    source = {"configMapKeyRef": {"name": "settings", "key": "rate"}}
    await pods.create("a", sh("echo $RATE", env=[{"name": "RATE", "valueFrom": source}]))
    pod = await pods.until("a", lambda p: waiting(p).get("reason") == "CreateContainerConfigError")
    assert pod["status"]["phase"] == "Pending"
    assert (
        waiting(pod)["message"] == f"couldn't find key rate in ConfigMap {pods.namespace}/settings"
    )

    await pods.patch("settings", {"data": {"rate": "3"}}, CONFIG_MAPS)
    await pods.ended("a")
    assert await pods.logs("a") == "3\n"


@pytest.mark.sandbox("mounts")
async def test_a_working_dir_is_used_if_the_host_or_a_volume_has_it(pods, tmp_path, local_cluster):
    scratch = [{"name": "scratch", "mountPath": "/scratch"}]
    await pods.output(
        "a",
        sh("pwd", "host", workingDir=str(tmp_path)),
        sh("pwd", "volume", workingDir="/scratch/new", volumeMounts=scratch),
        sh("pwd", "image", workingDir="/only/in/the/image"),
        volumes=[{"name": "scratch", "emptyDir": {}}],
    )
    folders = [await pods.logs("a", container=name) for name in ("host", "volume", "image")]
    assert folders == [f"{tmp_path}\n", "/scratch/new\n", f"{local_cluster.workdir}\n"]


async def test_a_field_that_is_not_honoured_leaves_an_event(pods):
    await pods.output("plain", sh("true"))
    await pods.output("odd", sh("true", securityContext={"runAsUser": 5}), hostPID=True)
    events = await pods.client.list(EVENTS, namespace=pods.namespace, field_selector="type=Warning")
    assert [(event["involvedObject"]["name"], event["message"]) for event in events.items] == [
        ("odd", "The local cluster ignores spec.containers[].securityContext, spec.hostPID")
    ]
