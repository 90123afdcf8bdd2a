"""exec, cp and port-forward, in a namespace that enforces the restricted level."""

import subprocess

import pytest

from tests.kubelet.jobs import shell, task
from tests.support.commands import environment

pytestmark = pytest.mark.node

RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 1234,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
SERVER = "hostname > name; exec /bin/busybox httpd -f -p 127.0.0.1:8000"

SESSION = """
g() { gpujob -n "$NAMESPACE" "$@"; }
get() { until /bin/busybox wget -qO- "http://$address/$1"; do sleep 0.2; done; }

echo in | g exec job --rank 1 -i -- sh -c 'cat; pwd; exit 3' || echo "exit $?"
g exec job --all -- hostname | sort
g exec job -t -- sh -c 'until stty size 2>&1 | grep "^24 80"; do sleep 0.1; done' | tr -d '\\r'
g exec job -- nonesuch 2>&1 | grep -o 'executable file not found'

mkdir -p sent/empty
head -c 30000000 /dev/urandom > 'sent/naïve file'
ln -s 'naïve file' sent/link
g cp sent/. job: --rank 1
g cp job:/scratch back --rank 1
diff -r --no-dereference -x name sent back
g cp job:link one --rank 1
cmp one sent/link
g exec job --rank 1 -- cat link | (sleep 2; cmp - one)

gpujob -n "$NAMESPACE" port-forward job :8000 --rank 1 > forward &
until [ -s forward ]; do sleep 0.1; done
address=$(cut -d' ' -f3 forward)
get link | cmp - one
(for _ in $(seq 30); do get name & done; wait) | sort | uniq -c | xargs
g restart job > /dev/null
while /bin/busybox wget -q --spider "http://$address/link"; do sleep 0.2; done
get name
g terminate job > /dev/null
wait $!
"""


def test_exec_cp_and_port_forward_reach_a_restricted_job(node, jobs, tmp_path):
    jobs.restrict()
    server = shell(
        "main",
        SERVER,
        securityContext=RESTRICTED,
        workingDir="/scratch",
        volumeMounts=[{"name": "work", "mountPath": "/scratch"}],
    )
    pod = {"volumes": [{"name": "work", "emptyDir": {}}], "terminationGracePeriodSeconds": 1}
    jobs.apply("job", {"tasks": [task("web", server, replicas=2, **pod)]})
    for name in "job-web-0", "job-web-1":
        jobs.wait_until_ready(name)

    # `timeout` ends the whole group of processes, the forward included.
    command = ["timeout", "300", "env", f"--chdir={tmp_path}", "sh", "-ec", SESSION]
    result = subprocess.run(
        node.inside(*command),
        env=environment(node.kubeconfig)
        | {"NAMESPACE": jobs.namespace, "COLUMNS": "80", "LINES": "24"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    )
    assert result.stdout.splitlines() == [
        *("in", "/scratch", "exit 3"),
        *("[web-0] job-web-0", "[web-1] job-web-1"),
        "24 80",
        "executable file not found",
        "30 job-web-1",
        "job-web-1",
    ]
    assert result.returncode == 0
