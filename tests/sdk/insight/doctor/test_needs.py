"""What `doctor` says that a job needs."""

import gpujob
from gpujob.capacity.matching import admits
from gpujob.capacity.nodes import Taint
from gpujob.sdk.insight.doctor import needs
from tests.sdk.insight.scenes import node, nodes
from tests.support.commands import User

ML, GPU = Taint("dedicated", "NoSchedule", "ml"), Taint("nvidia.com/gpu", "NoExecute")


def test_the_flags_for_taints_let_a_job_onto_the_nodes():
    pool = nodes(2, taints=(ML, GPU, Taint("spot", "PreferNoSchedule")))
    check = needs.check_taints([*pool, node("cpu", 0)])
    flags = check.step.advice.partition("pass ")[2].split()
    assert (check.health, flags[::2]) == ("warning", ["--toleration"] * 2)
    assert admits({"tolerations": gpujob.job(toleration=flags[1::2]).spec.tolerations}, pool[0])
    assert needs.check_taints([*pool, node("open")]).health == "ok"


def test_no_flag_is_offered_for_a_node_in_trouble_or_without_gpus():
    full = Taint("node.kubernetes.io/disk-pressure", "NoSchedule")
    assert needs.check_taints([node("a", taints=(full,)), node("cpu", 0, taints=(ML,))]) is None


def test_only_nvidias_runtime_is_suggested():
    classes = [{"metadata": {"name": n}, "handler": n} for n in ("kata", "nvidia-cdi", "nvidia")]
    assert needs.check_runtime(classes).step.advice.endswith("--runtime-class nvidia")
    assert needs.check_runtime(classes[:1]) is None


def test_the_security_level_shows_to_one_who_may_not_read_the_namespace(control_plane, tmp_path):
    user = User(control_plane, tmp_path)
    user.kubectl("label", "ns", user.namespace, "pod-security.kubernetes.io/enforce=restricted")
    user.kubectl("create", "role", "pods", "--verb=create", "--resource=pods")
    user.kubectl("create", "rolebinding", "pods", "--role=pods", "--user=member")
    user.kubeconfig = user.through(control_plane.kubeconfig, user="member")
    assert "--run-as-user 1000" in user.gpujob("doctor", "-o", "json").stdout
