"""`--code`, `--setup` and `--secret-env`, without root and on a read-only root file system."""

import json
import subprocess

import pytest

from tests.kubelet.jobs import shell, task
from tests.support.commands import environment, eventually

pytestmark = pytest.mark.node

LOCKED_DOWN = {
    "runAsNonRoot": True,
    "runAsUser": 1234,
    "readOnlyRootFilesystem": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
CHECK = """\
#!/bin/sh -e
touch new "$(mktemp)"
echo "$(wc -c < link) $(stat -c %a check) $(cat "$MADE") ${#TOKEN}"
"""
SESSION = """
g() { gpujob -n "$NAMESPACE" "$@"; }
mkdir -p code/sub
mv check code
chmod 775 code/check
head -c 21000000 /dev/urandom > 'code/sub/naïve file'
ln -s 'sub/naïve file' code/link

export TOKEN=hunter2
g run -f job.json --no-prefix --no-outputs --code code --secret-env TOKEN \\
    --setup 'test -w "$HOME"; export MADE=$TMPDIR/made; echo installed > $MADE'
g run --name broken --image busybox:1.37 --run-as-user 1234 --setup 'exit 7' true || echo "exit $?"
"""


def test_a_folder_runs_in_a_restricted_namespace(node, jobs, tmp_path):
    jobs.restrict()
    spec = {"tasks": [task("a", shell("main", "./check", securityContext=LOCKED_DOWN))]}
    job = {"apiVersion": "gpucloud.dev/v1", "kind": "GpuJob", "metadata": {"name": "job"}}
    (tmp_path / "job.json").write_text(json.dumps(job | {"spec": spec}))
    (tmp_path / "check").write_text(CHECK)

    command = ["timeout", "300", "env", f"--chdir={tmp_path}", "sh", "-ec", SESSION]
    result = subprocess.run(
        node.inside(*command),
        env=environment(node.kubeconfig) | {"NAMESPACE": jobs.namespace},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    )
    lines = result.stdout.splitlines()
    assert (lines[:1], lines[-1:]) == (["21000000 775 installed 7"], ["exit 7"])
    assert jobs.final_status("broken")["failures"][0]["reason"] == "SetupFailed"
    assert "hunter2" not in jobs.kubectl("get", "gj,pods,events", "-o=json").stdout
    jobs.kubectl("delete", "gj/job")
    eventually(lambda: not jobs.kubectl("get", "secrets", "-o=name").stdout)
