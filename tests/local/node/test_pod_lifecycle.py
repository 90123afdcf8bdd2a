"""Init containers, restarts, probes and the ways in which a pod is stopped."""

import fcntl

from gpujob.kube import PODS
from tests.local.support import (
    conditions,
    container_status,
    eventually,
    python,
    sh,
    terminated,
    wait_for_file,
    waiting,
)

IDLE = "echo up; while true; do sleep 0.05; done"
KEEP = {"metadata": {"finalizers": ["example.com/keep"]}}  # So that the last status can be read.


def init_status(pod, position=0):
    return container_status(pod, position, "initContainerStatuses")


async def test_init_containers_run_in_order_before_the_rest(pods, tmp_path):
    order = tmp_path / "order"
    init = [
        sh(f"{wait_for_file(tmp_path / 'go')}; echo 1 >> {order}", "first"),
        sh(f"echo 2 >> {order}", "second"),
    ]
    await pods.create("a", sh(f"cat {order}"), initContainers=init)
    pod = await pods.until("a", lambda pod: "running" in init_status(pod)["state"])
    assert (pod["status"]["phase"], conditions(pod)["Initialized"]) == ("Pending", "False")
    assert waiting(pod)["reason"] == "PodInitializing"

    (tmp_path / "go").touch()
    pod = await pods.ended("a")
    assert conditions(pod)["Initialized"] == "True"
    assert await pods.logs("a") == "1\n2\n"


async def test_a_failed_init_container_fails_the_pod(pods):
    await pods.create("a", sh("true"), initContainers=[sh("exit 3", "init")])
    pod = await pods.ended("a")
    assert pod["status"]["phase"] == "Failed"
    assert init_status(pod)["state"]["terminated"]["exitCode"] == 3
    assert waiting(pod)["reason"] == "PodInitializing"


async def test_a_sidecar_starts_first_and_is_stopped_last(pods, tmp_path):
    order = tmp_path / "order"
    sidecar = sh(
        f"trap 'echo stopped >> {order}; exit 9' TERM; echo started >> {order}; {IDLE}",
        "sidecar",
        restartPolicy="Always",
        startupProbe={
            "exec": {"command": ["test", "-e", str(order)]},
            "periodSeconds": 1,
            "failureThreshold": 60,
        },
    )
    await pods.output("a", sh(f"echo main >> {order}"), initContainers=[sidecar])
    assert order.read_text().split() == ["started", "main", "stopped"]
    assert init_status(await pods.get("a"))["state"]["terminated"]["exitCode"] == 9


async def test_on_failure_restarts_until_success(pods, tmp_path):
    script = f"if mkdir {tmp_path}/tried 2>/dev/null; then echo first; exit 5; fi; echo second"
    assert await pods.output("a", sh(script), restartPolicy="OnFailure") == ["second"]
    status = container_status(await pods.get("a"))
    assert (status["restartCount"], status["lastState"]["terminated"]["exitCode"]) == (1, 5)
    assert await pods.logs("a", previous=True) == "first\n"


async def test_always_restarts_a_success_and_then_backs_off(pods):
    await pods.create("a", sh("echo ran"), restartPolicy="Always")
    pod = await pods.until("a", lambda pod: waiting(pod).get("reason") == "CrashLoopBackOff")
    assert pod["status"]["phase"] == "Running"
    assert container_status(pod)["restartCount"] >= 1
    assert await pods.logs("a") == await pods.logs("a", previous=True) == "ran\n"


async def test_an_exec_probe_sees_the_containers_own_files(pods, tmp_path):
    script = (
        f"{wait_for_file(tmp_path / 'up')}; touch $TMPDIR/ready; "
        f"{wait_for_file(tmp_path / 'down')}; rm $TMPDIR/ready; {IDLE}"
    )
    look = ["sh", "-c", "cat $TMPDIR/ready"]
    probe = {"exec": {"command": look}, "periodSeconds": 1, "failureThreshold": 1}
    await pods.create("a", sh(script, readinessProbe=probe))
    pod = await pods.until("a", lambda pod: pod["status"]["phase"] == "Running")
    assert conditions(pod)["Ready"] == "False"
    (tmp_path / "up").touch()
    await pods.ready("a")
    (tmp_path / "down").touch()
    await pods.until("a", lambda pod: conditions(pod)["Ready"] == "False")


async def test_tcp_and_http_probes_pass_only_on_a_good_answer(pods):
    def idle(name, **action):
        return sh(IDLE, name, readinessProbe=action, ports=[{"name": name, "containerPort": 8080}])

    await pods.create(
        "a",
        idle("tcp", tcpSocket={"port": 8080}),
        idle("http", httpGet={"port": "http", "path": "/"}),
        idle("closed", tcpSocket={"port": 8081}),
        idle("missing", httpGet={"port": 8080, "path": "/missing"}),
        sh("python -m http.server 8080", "server"),
    )

    def ready(pod):
        return {
            each["name"] for each in pod["status"].get("containerStatuses", ()) if each["ready"]
        }

    async def was_asked_for_the_missing_page():
        return "GET /missing" in await pods.logs("a", container="server")

    await pods.until("a", lambda pod: {"tcp", "http"} <= ready(pod))
    await eventually(was_asked_for_the_missing_page)
    assert ready(await pods.get("a")) == {"tcp", "http", "server"}


async def test_a_failed_liveness_probe_ends_the_container(pods):
    probe = {"exec": {"command": ["false"]}, "failureThreshold": 1}
    await pods.create("a", sh(IDLE, livenessProbe=probe))
    assert terminated(await pods.ended("a"))["exitCode"] == 143


async def test_deletion_runs_the_hook_then_signals_and_stores_the_result(pods, tmp_path):
    hook = {"preStop": {"exec": {"command": ["sh", "-c", "echo hook > $TMPDIR/said"]}}}
    await pods.create("a", sh(f"trap 'cat $TMPDIR/said; exit 0' TERM; {IDLE}", lifecycle=hook))
    await pods.printed("a", "up")
    await pods.patch("a", KEEP)
    await pods.delete("a", grace_seconds=1000)
    pod = await pods.ended("a")
    assert pod["status"]["phase"] == "Succeeded"
    assert await pods.logs("a") == "up\nhook\n"
    await pods.patch("a", {"metadata": {"finalizers": None}})
    await pods.gone("a")


async def test_a_command_that_ignores_the_signal_is_killed_after_the_grace_period(pods):
    await pods.create("a", sh(f"trap '' TERM; {IDLE}"), terminationGracePeriodSeconds=1000)
    await pods.printed("a", "up")
    await pods.patch("a", KEEP)
    await pods.delete("a", grace_seconds=1)
    assert terminated(await pods.ended("a"))["exitCode"] == 137


async def test_a_deletion_may_give_more_time_than_the_pod_asks_for(pods):
    script = f"trap 'sleep 1; exit 0' TERM; {IDLE}"
    await pods.create("a", sh(script), terminationGracePeriodSeconds=0)
    await pods.printed("a", "up")
    await pods.patch("a", KEEP)
    await pods.delete("a", grace_seconds=1000)
    assert terminated(await pods.ended("a"))["exitCode"] == 0


async def test_deletion_by_force_kills_the_processes(pods, tmp_path):
    script = (
        "import fcntl, signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN);"
        f"fcntl.flock(f := open('{tmp_path}/lock', 'w'), fcntl.LOCK_EX);"
        "print('up'); time.sleep(1000)"
    )
    await pods.create("a", python(script), terminationGracePeriodSeconds=1000)
    await pods.printed("a", "up")
    await pods.delete("a", grace_seconds=0)
    with (tmp_path / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Blocks for as long as the process lives.
    assert await pods.output("a", sh("echo namesake")) == ["namesake"]


async def test_a_pod_that_never_started_can_be_deleted(pods):
    await pods.create("a", sh("true"), volumes=[{"name": "v", "secret": {"secretName": "absent"}}])
    await pods.until("a", lambda pod: "absent" in waiting(pod).get("message", ""))
    await pods.patch("a", KEEP)
    await pods.delete("a")
    assert terminated(await pods.ended("a"))["reason"] == "ContainerStatusUnknown"


async def test_a_deadline_patched_onto_a_running_pod_stops_it_and_keeps_it(pods):
    await pods.create("a", sh(f"trap 'exit 0' TERM; {IDLE}"), restartPolicy="Always")
    await pods.printed("a", "up")
    await pods.patch("a", {"spec": {"activeDeadlineSeconds": 1}})
    pod = await pods.ended("a")
    assert (pod["status"]["phase"], pod["status"]["reason"]) == ("Failed", "DeadlineExceeded")
    assert await pods.logs("a") == "up\n"


async def test_conditions_that_others_own_are_left_alone(pods, tmp_path):
    await pods.create("a", sh(wait_for_file(tmp_path / "go")))
    await pods.ready("a")
    theirs = {"status": {"conditions": [{"type": "example.com/Checked", "status": "True"}]}}
    await pods.client.patch(
        PODS, "a", theirs, namespace=pods.namespace, strategy="strategic", subresource="status"
    )
    (tmp_path / "go").touch()
    assert conditions(await pods.ended("a"))["example.com/Checked"] == "True"
