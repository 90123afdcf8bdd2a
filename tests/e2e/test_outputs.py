"""What a run writes outlives it, on the local cluster."""

import json
from pathlib import Path

import pytest

import gpujob

# Rank 0 saves at each step. In the first attempt it stops halfway, to be killed there.
TRAIN = """
import os, pathlib, time
saved = pathlib.Path(__file__).resolve().parent / "checkpoints/step"
first = int(saved.read_text()) if saved.exists() else 0
print("begins with", open("config.txt").read(), open("made.txt").read())
open("config.txt", "a").write(" spoilt")
if os.environ["GPUJOB_INDEX"] == "0":
    print("resumes at", first)
    saved.parent.mkdir(exist_ok=True)
    for step in range(first + 1, 5):
        pathlib.Path("draft").write_text(str(step))
        os.replace("draft", saved)
        print(f"step {step}/4 loss={1 / step}")
        while step == 2:
            time.sleep(0.1)
    pathlib.Path("draft").write_text("weights")
    os.replace("draft", "model.pt")
while not os.path.exists("model.pt"):
    time.sleep(0.05)
"""
EVALUATE = 'cat "$GPUJOB_INPUTS/train/model.pt" > score; ! touch "$GPUJOB_INPUTS/train/x" 2>&-'


def done(user, *words):
    ran = user.gpujob(*words)
    assert ran.exit_code == 0, ran.output
    return ran


def files(folder):
    found = (path for path in Path(folder).rglob("*") if not path.is_dir())
    return {str(path.relative_to(folder)): path.read_text() for path in found}


@pytest.mark.parametrize("mode", ["--no-restart-in-place", "--restart-in-place"])
@pytest.mark.sandbox("read-only inputs, and what setup made to be each pod's own")
def test_a_model_outlives_a_lost_pod_and_its_job(user, client, folder, tmp_path, mode):
    code = f"--code={folder({'train.py': TRAIN, 'config.txt': 'sent'})}"
    flags = "--image=i", "--replicas=2", "--gpus=1", "--setup=printf $GPUJOB_INDEX > made.txt"
    ran = done(user, "run", "-d", "--name=train", code, mode, *flags, "python", "train.py")
    assert "on the claim gpujob-outputs" in ran.stderr
    done(user, "run", "-d", "--name=eval", "--after=train", code, "sh", "-ec", EVALUATE)
    next(line for line in client.logs("train", follow=True) if line.text.startswith("step 2"))
    assert [file.path for file in client.outputs("train")] == ["checkpoints/step"]

    user.kubectl("delete", "pod", "train-worker-0", "--force", "--grace-period=0")
    client.wait(["train", "eval"])
    lines = {line.text for line in client.logs("train", attempt=1)}
    assert {"resumes at 2", "begins with sent 0", "begins with sent 1"} <= lines, sorted(lines)
    done(user, "cp", "train:checkpoints", str(tmp_path / "copied"))
    assert files(tmp_path / "copied") == {"step": "4"}

    done(user, "delete", "train", "eval")
    done(user, "outputs", "train", str(tmp_path / "new/model"))
    fetched = {k: v for k, v in files(tmp_path / "new/model").items() if k[0] != "."}
    assert fetched == {"checkpoints/step": "4", "model.pt": "weights", "config.txt": "sent spoilt"}
    done(user, "cp", "eval:/gpujob/code/score", str(tmp_path))
    assert (tmp_path / "score").read_text() == "weights"
    assert json.loads(done(user, "usage", "-o=json").stdout)["items"][0]["gpuHours"] > 0
    curve = json.loads(done(user, "progress", "-o=json", "train").stdout)["metrics"]["loss"]
    assert len(curve) == 4  # Two steps of each attempt.
    assert "gpujob-reader" not in user.kubectl("get", "pods").stdout


@pytest.mark.slow
def test_each_run_has_its_own_folder_until_it_is_purged(user, client, folder, tmp_path):
    add = ["sh", "-c", 'echo "$0" >> seen; paste -s seen']
    first = gpujob.job([*add, "{N}"], name="lr", code=folder({"f": ""}))
    gather = ["sh", "-c", "cat $GPUJOB_INPUTS/*/seen"]
    jobs = [*gpujob.sweep(first, {"N": ["a", "b"]}), gpujob.job(gather, name="all", after="lr")]

    def said(job):
        return [line.text for line in client.logs(client.wait(job))][-2:]

    *_, follower = client.submit_all(jobs)
    assert said(follower) == ["a", "b"]
    clean = client.rerun("lr-0", [*add, "clean"])
    done(user, "rerun", "-d", "--name=resumed", "--resume", "lr-0", "--", *add, "c")
    replaced = client.submit(gpujob.job([*add, "d"], like=jobs[1]), replace=True)
    assert [said(job)[-1] for job in (clean, "resumed", replaced)] == ["clean", "a\tc", "d"]
    assert said(client.rerun("resumed", name="again"))[-1] == "c"

    client.delete("lr-0")
    assert said(client.submit(gpujob.job([*add, "e"], like=jobs[0]))) == ["e"]
    assert "1 other run named lr-0 stay" in done(user, "delete", "--purge", "lr-0", "lr-1").stderr
    [run] = [run for run in client.outputs() if run.job in ("lr-0", "lr-1")]
    client.outputs("lr-0", tmp_path / "old", run=run.run)
    assert files(tmp_path / "old") == {"seen": "a\n"}
    done(user, "delete", "--purge", "lr-0")
    assert "and no outputs of one" in user.gpujob("outputs", "lr-0").stderr


def test_a_function_has_its_result_and_a_volume_its_files_after_the_end(user, client, folder):
    def work():
        import pathlib

        pathlib.Path("data/made").write_text("on the volume")
        return {"loss": (1, 2)}

    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    user.create(
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": "disk"},
            "spec": spec,
        }
    )
    root = folder({"data/sent": ""})
    job = client.submit(
        gpujob.job(work, code=root, volume="disk:/gpujob/code/data", outputs="disk")
    )
    client.cp(f"{client.wait(job).name}:data/made", root)
    assert (root / "made").read_text() == "on the volume"
    client.delete(job)
    assert client.result(job.name) == {"loss": (1, 2)}
