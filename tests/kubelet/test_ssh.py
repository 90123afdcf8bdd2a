"""mpirun and sshd as other users than plain root, which only a real kubelet can show."""

import pytest

from tests.kubelet.conftest import OPEN_MPI
from tests.kubelet.jobs import jobs_on, task
from tests.kubelet.real import images

pytestmark = pytest.mark.node

IMAGE = "example/mpi:1"
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
LAUNCH = "echo host key >> ~/.ssh/known_hosts && echo >> ~/.ssh/config && mpirun id -u"


def spec(user, **pod):
    context = {"runAsUser": user} | (RESTRICTED if user else {})
    main = {"name": "main", "image": IMAGE, "securityContext": context}
    master = task("master", main | {"command": ["sh", "-c", LAUNCH]}, **pod)
    serve = main | {"command": ["sh", "sshd.sh", "-p", "2222"]}
    worker = task("worker", serve, schedulingGates=[{"name": "example.com/late"}], **pod)
    return {"plugins": {"mpi": ["--port=2222"]}, "tasks": [master, worker]}


def test_mpirun_waits_for_late_workers_as_any_user(real):
    real.load(IMAGE, images.mpi(images.REPOSITORY / "examples/mpi", OPEN_MPI))
    with jobs_on(real) as plain, jobs_on(real) as strict:
        strict.restrict()
        cases = [
            (plain, "root", 0, {"securityContext": {"fsGroup": 2000}}),
            (strict, "known", 1000, {}),
            (strict, "unknown", 1234, {"securityContext": {"fsGroup": 2000}}),
        ]
        for jobs, name, user, pod in cases:
            jobs.apply(name, spec(user, **pod))
        for jobs, name, _, _ in cases:
            jobs.wait_for_log(f"{name}-master-0", f"waiting up to 900 s for {name}-worker-0")
            ungate = '-p={"spec": {"schedulingGates": null}}'
            jobs.kubectl("patch", "pod", f"{name}-worker-0", "--type=merge", ungate)
        # Open MPI 5's mpirun sometimes fails to exit after so short a command, so only its output
        # counts here.
        for jobs, name, user, _ in cases:
            jobs.wait_for_log(f"{name}-master-0", f"\n{user}\n")
