"""The curve, a NaN and the split of GPU time, through a crash and a suspension."""

import json
from concurrent.futures import ThreadPoolExecutor

import gpujob
from tests.support.commands import eventually

# It crashes at step 8, goes on from step 2, waits at 12 to be suspended, and then diverges.
TRAIN = """
import os, sys, time
attempt = int(os.environ["GPUJOB_ATTEMPT"])
for step in [range(1, 9), range(3, 13), range(13, 16)][attempt]:
    time.sleep(0.2)
    print(f"step {step}/15 | Train Loss: {20 - step if step < 14 else 'nan'} | Val Loss: {step}")
    sys.stdout.flush()
time.sleep(600 * (attempt == 1))
sys.exit(attempt == 0)
"""


def test_the_numbers_run_across_attempts_in_every_kind_of_job(user, client, folder):
    code = folder({"train.py": TRAIN})
    jobs = {
        "new-pods": gpujob.job(["python", "-c", TRAIN], name="new-pods", gpus=1, max_retry=1),
        "in-place": gpujob.job(
            ["python", "train.py"],
            name="in-place",
            gpus=1,
            code=code,
            restart_in_place=True,
            max_retry=1,
        ),
    }

    def play(name):
        client.submit(jobs[name])
        eventually(lambda: client.progress(name, tail=1)[0].step == 12)
        running = client.describe(name).gpu_time
        client.suspend(name)
        client.wait(name, until="Suspended")
        client.resume(name)
        client.wait(name)
        return running

    with ThreadPoolExecutor() as threads:
        assert all(running.repeated for running in threads.map(play, jobs))
    for progress in client.progress(*jobs):
        points = progress.metrics["Train Loss"]
        assert [point.step for point in points] == [*range(1, 9), *range(3, 16)], progress.name
        assert [point.step for point in points if point.repeated] == [*range(3, 9)]
        assert "Its Train Loss became NaN at step 14." in user.gpujob("why", progress.name).stdout
        assert "Saving a checkpoint twice as often" in user.gpujob("describe", progress.name).stdout
    for row in json.loads(user.gpujob("usage", "-o=json").stdout)["items"]:
        assert row["usefulGpuHours"] > row["repeatedGpuHours"] > 0, row
    assert "Val Loss" in user.gpujob("progress", *jobs, "--sort", "-val_loss").stdout
