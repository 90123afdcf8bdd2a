"""A user other than root trains and evaluates a model, deletes the jobs and fetches it."""

import json
import os
import subprocess

import pytest

from tests.kubelet.real import images
from tests.support.commands import environment

pytestmark = pytest.mark.node

UID = 1234
# Its checkpoint is private, as those of safetensors are. It waits at step 2 to be killed there.
TRAIN = """
import os, pathlib, time
os.umask(0o077)
saved = pathlib.Path(__file__).resolve().parent / "outputs/step"
saved.parent.mkdir(exist_ok=True)
first = int(saved.read_text()) if saved.exists() else 0
for step in range(first + 1, 5):
    saved.write_text(str(step))
    print(f"step {step}/4 loss={1 / step}")
    time.sleep(600 if step == 2 else 1)
pathlib.Path("model.pt").write_text(f"{open('model.pt').read()}, resumed at {first}")
"""
SESSION = """
g() { gpujob -n "$NAMESPACE" "$@"; }
g run -d --name train --code code --image example/python:1 --gpus 1 $AS_USER \\
    --setup 'python -m venv --without-pip .venv; . .venv/bin/activate' -- python train.py
g run -d --name eval --after train --code code --image busybox:1.37 $AS_USER \\
    -- sh -c 'cat $GPUJOB_INPUTS/train/model.pt > score; echo changed > model.pt'
until $KUBECTL -n "$NAMESPACE" logs train | grep -q 'step 2'; do sleep 1; done
g outputs train
$KUBECTL -n "$NAMESPACE" delete pod train --grace-period=1
g wait train eval
g delete train eval
g outputs train model
g cp eval:score eval-score
g cp eval:model.pt eval-model
g progress train -o json > progress.json
g usage -o json > usage.json
g delete --purge eval
g outputs -o json > runs.json
"""


def make_private_claim(jobs, folder):
    """The default claim, on a folder that belongs to the job's user, as a home on NFS does."""
    folder.mkdir(0o755)
    os.chown(folder, UID, UID)
    jobs.claim("gpujob-outputs", folder)


def test_a_model_outlives_a_lost_pod_and_its_job(node, jobs, tmp_path):
    env = environment(node.kubeconfig) | {"NAMESPACE": jobs.namespace}
    env["AS_USER"] = f"--run-as-user={UID}"
    env["KUBECTL"] = str(next(word for word in node.kubectl_command() if "kubectl" in str(word)))
    command = ["timeout", "300", "env", f"--chdir={tmp_path}", "sh", "-exc", SESSION]
    node.load("example/python:1", images.python())
    make_private_claim(jobs, tmp_path / "claim")
    jobs.restrict()
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train.py").write_text(TRAIN)
    (tmp_path / "code/model.pt").write_text("sent")

    subprocess.run(node.inside(*command), env=env, stdin=subprocess.DEVNULL, check=True)

    def read(name):
        return (tmp_path / name).read_text()

    assert sorted(path.name for path in (tmp_path / "model").iterdir()) == ["model.pt", "outputs"]
    assert read("model/model.pt") == read("eval-score") == "sent, resumed at 2"
    assert (read("model/outputs/step"), read("eval-model")) == ("4", "changed\n")
    assert [run["job"] for run in json.loads(read("runs.json"))["items"]] == ["train"]
    assert [row["job"] for row in json.loads(read("usage.json"))["items"] if row["gpuHours"]] == [
        "train"
    ]
    assert len(json.loads(read("progress.json"))["metrics"]["loss"]) == 4
    assert "gpujob-reader" not in jobs.kubectl("get", "pods").stdout
