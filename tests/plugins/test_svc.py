import pytest

from tests.plugins.jobs import Rendered, mistakes, task, variables

OWN_PODS = {"matchLabels": {"gpucloud.dev/job": "demo"}}
INIT = [{"name": "setup", "image": "example/image"}]
LONG_NAME = "n" * 40


def test_the_service_is_headless_and_portless():
    spec = Rendered({"svc": []}).object("Service", "demo")["spec"]
    assert spec == {"clusterIP": "None", "selector": {"gpucloud.dev/job": "demo"}}


def test_each_task_has_three_keys():
    job = Rendered({"svc": []}, task("my-ps"), task("worker", 2), task("idle", 0))
    assert job.object("ConfigMap", "demo-svc")["data"] == {
        "my_ps.host": "demo-my-ps-0.demo",
        "VC_MY_PS_HOSTS": "demo-my-ps-0.demo",
        "VC_MY_PS_NUM": "1",
        "worker.host": "demo-worker-0.demo\ndemo-worker-1.demo",
        "VC_WORKER_HOSTS": "demo-worker-0.demo,demo-worker-1.demo",
        "VC_WORKER_NUM": "2",
        "idle.host": "",
        "VC_IDLE_HOSTS": "",
        "VC_IDLE_NUM": "0",
    }


def test_all_containers_get_the_files_and_variables():
    job = Rendered({"svc": []}, task("worker", 2, initContainers=INIT))
    pod = job.pod("worker", 1)
    assert (pod.spec["hostname"], pod.spec["subdomain"]) == ("demo-worker-1", "demo")
    assert pod.spec["volumes"] == [{"name": "demo-svc", "configMap": {"name": "demo-svc"}}]
    for container in pod.all_containers:
        assert container["volumeMounts"] == [{"name": "demo-svc", "mountPath": "/etc/volcano"}]
        assert job.env_of(container) == {
            "VC_WORKER_HOSTS": "demo-worker-0.demo,demo-worker-1.demo",
            "VC_WORKER_NUM": "2",
        }


def test_the_variables_can_be_turned_off():
    assert Rendered({"svc": ["--inject-hosts-env=false"]}).env("worker") == {}


def test_a_plugins_variables_override_the_users_and_can_be_referred_to():
    own = variables(VC_WORKER_NUM="9", SIZE="$(VC_WORKER_NUM)")
    env = Rendered({"svc": []}, task("worker", 2, own)).env("worker")
    assert (env["VC_WORKER_NUM"], env["SIZE"]) == ("2", "2")


def test_the_one_pod_of_a_short_form_is_listed_under_its_own_name():
    job = Rendered({"svc": []}, replicas=1)
    assert job.env("worker")["VC_WORKER_HOSTS"] == "demo.demo"
    assert job.pod("worker").spec["hostname"] == "demo"


def test_a_templates_hostname_and_subdomain_win():
    job = Rendered({"svc": []}, task("a", 2, hostname="fixed"), task("b", 1, subdomain="other"))
    env = job.env("a")
    assert (env["VC_A_HOSTS"], env["VC_A_NUM"]) == ("fixed.demo", "2")
    assert env["VC_B_HOSTS"] == "demo-b-0.other"
    assert (job.pod("a").spec["hostname"], job.pod("b").spec["subdomain"]) == ("fixed", "other")


@pytest.mark.parametrize("plugin", ["svc", "ssh"])
@pytest.mark.parametrize("field", ["hostname", "subdomain"])
@pytest.mark.parametrize("text", ["a\n  Port 1", "$(id)", "a b", "a\n", "*", "a" * 64])
def test_a_name_that_is_no_hostname_reaches_no_file(plugin, field, text):
    (mistake,) = mistakes({plugin: []}, task("worker", **{field: text}))
    assert f"the {field} of task worker must be at most 63 lower-case letters" in mistake


def test_host_lists_follow_scaling_and_pods_stay():
    small, large = (Rendered({"svc": []}, task("worker", count)) for count in (2, 3))
    assert large.object("ConfigMap", "demo-svc")["data"]["worker.host"].endswith("worker-2.demo")
    assert small.pod("worker").spec == large.pod("worker").spec
    assert small.manifests.job.pod_revision == large.manifests.job.pod_revision


@pytest.mark.parametrize("plugin", ["pytorch", "tensorflow", "mpi", "ray", "jax"])
def test_a_frameworks_pods_resolve_before_they_are_ready_unless_the_user_objects(plugin):
    def publishes(plugins):
        job = Rendered(plugins, task("master"), task("head"), task("worker"))
        return job.object("Service", "demo")["spec"].get("publishNotReadyAddresses", False)

    assert publishes({plugin: []})
    assert publishes({plugin: [], "svc": []})
    assert not publishes({plugin: [], "svc": ["--publish-not-ready-addresses=false"]})


def test_an_oversized_variable_is_left_out_and_the_file_has_every_host():
    job = Rendered({"svc": []}, task("master"), task("worker", 1500), name=LONG_NAME)
    assert set(job.env("master")) == {"VC_MASTER_HOSTS", "VC_MASTER_NUM", "VC_WORKER_NUM"}
    hosts = job.object("ConfigMap", f"{LONG_NAME}-svc")["data"]["worker.host"].split("\n")
    assert hosts == [f"{LONG_NAME}-worker-{index}.{LONG_NAME}" for index in range(1500)]


def test_an_older_pod_can_restart_after_its_variable_has_outgrown_the_limit():
    small, large = (Rendered({"svc": []}, task("worker", n), name=LONG_NAME) for n in (2, 1500))
    data = large.object("ConfigMap", f"{LONG_NAME}-svc")["data"]
    sources = [e["valueFrom"] for e in small.container("worker")["env"] if "valueFrom" in e]
    gone = [s["configMapKeyRef"] for s in sources if s["configMapKeyRef"]["key"] not in data]
    assert [(source["key"], source["optional"]) for source in gone] == [("VC_WORKER_HOSTS", True)]


def test_lists_past_a_config_maps_limit_name_the_way_out():
    (mistake,) = mistakes({"svc": []}, replicas=100_000)
    assert "1 MiB" in mistake
    assert "--host-lists=never" in mistake
    job = Rendered({"svc": ["--host-lists=never"]}, replicas=100_000)
    assert job.env("worker") == {"VC_WORKER_NUM": "100000"}


@pytest.mark.parametrize("plugin", ["pytorch", "jax"])
def test_a_framework_that_needs_no_lists_has_them_only_while_they_fit(plugin):
    def keys(replicas):
        job = Rendered({plugin: [], "svc": []}, replicas=replicas)
        assert job.env("worker", replicas - 1)["VC_WORKER_NUM"] == str(replicas)
        return set(job.object("ConfigMap", "demo-svc")["data"])

    assert keys(2) == {"worker.host", "VC_WORKER_HOSTS", "VC_WORKER_NUM"}
    assert keys(100_000) == {"VC_WORKER_NUM"}


def test_only_the_jobs_own_pods_may_connect():
    assert Rendered({"svc": []}).object("NetworkPolicy", "demo")["spec"] == {
        "podSelector": OWN_PODS,
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [{"podSelector": OWN_PODS}]}],
    }
    assert Rendered({"svc": ["--disable-network-policy"]}).kinds() == ["Service", "ConfigMap"]


@pytest.mark.parametrize(
    ("plugins", "opened"),
    [
        ({"svc": []}, [(22, "TCP"), (6006, "TCP"), (8125, "UDP"), (23456, "TCP")]),
        ({"pytorch": [], "mpi": []}, [(6006, "TCP"), (8125, "UDP")]),
        (
            {"pytorch": [], "svc": ["--private-port=22", "--private-port=8125", "--open-port=80"]},
            [(80, "TCP"), (6006, "TCP")],
        ),
    ],
)
def test_declared_ports_are_open_to_the_namespace_but_not_the_rendezvous(plugins, opened):
    ports = [{"containerPort": number} for number in (6006, 22, 23456)]
    ports.append({"containerPort": 8125, "protocol": "UDP"})
    job = Rendered(plugins, task("master", 1, {"ports": ports}), task("worker"))
    assert job.object("NetworkPolicy", "demo")["spec"]["ingress"] == [
        {"from": [{"podSelector": OWN_PODS}]},
        {
            "from": [{"podSelector": {}}],
            "ports": [{"port": number, "protocol": protocol} for number, protocol in opened],
        },
    ]
