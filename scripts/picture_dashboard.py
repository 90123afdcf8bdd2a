"""Run a small training through a fault, and save its page as docs/dashboard.png, for the README.

It needs Playwright, and `chromium` on the PATH.
"""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

import gpujob

TARGET = Path(__file__).parents[1] / "docs" / "dashboard.png"
WINDOW = {"width": 1280, "height": 1200}

# Logistic regression in plain Python, which saves now and then and goes on from there.
TRAIN = """\
import json, math, os, random, sys, time

RANK, ATTEMPT = int(os.environ["GPUJOB_INDEX"]), int(os.environ["GPUJOB_ATTEMPT"])
LR, STEPS, FAULT = float(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
TRUTH = [math.sin(n) for n in range(12)]


def load_batch(step):
    if (RANK, ATTEMPT, step) == (5, 0, FAULT):
        raise ValueError(f"simulated fault: shard {step // 50} has a row of the wrong length")
    rows = [[random.gauss(0, 1) for _ in TRUTH] for _ in range(64)]
    return [(row, sum(map(float.__mul__, row, TRUTH)) > 0) for row in rows]


def train_step(weights, batch):
    loss = right = 0
    gradient = [0.0] * len(weights)
    for row, label in batch:
        guess = 1 / (1 + math.exp(-sum(map(float.__mul__, row, weights))))
        loss -= math.log(max(guess if label else 1 - guess, 1e-9)) / len(batch)
        right += ((guess > 0.5) == label) / len(batch)
        gradient = [g + (guess - label) * x / len(batch) for g, x in zip(gradient, row)]
    weights[:] = [w - LR * g for w, g in zip(weights, gradient)]
    return loss, right, math.hypot(*gradient)


def main():
    done, weights = 0, [-0.2 * w for w in TRUTH]
    if os.path.exists("checkpoints/last.json"):
        done, weights = json.load(open("checkpoints/last.json"))
    for step in range(done + 1, STEPS + 1):
        time.sleep(0.1)
        loss, accuracy, norm = train_step(weights, load_batch(step))
        if RANK == 0:
            print(f"step {step}/{STEPS} loss={loss:.4f} accuracy={accuracy:.3f}", end=" ")
            print(f"grad_norm={norm:.3f}", flush=True)
        if RANK == 0 and step % 60 == 0:
            os.makedirs("checkpoints", exist_ok=True)
            with open("checkpoints/last.json", "w") as file:
                json.dump([step, weights], file)


main()
"""


def training(code):
    return gpujob.job(
        ["python", "train.py", "0.05", "600", "95"],
        name="train",
        code=code,
        replicas=8,
        gpus=1,
        max_retry=3,
        restart_in_place=True,
    )


def take_picture(url):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport=WINDOW)
        page.goto(url.replace("/#", "/jobs/default/train#"))
        page.locator("curve-chart", has_text="attempt 1").first.wait_for()
        page.get_by_text("steps done again").last.wait_for()
        curves = page.locator("#curves").bounding_box()
        height = curves["y"] + curves["height"] + 10
        page.screenshot(path=TARGET, clip={"x": 0, "y": 0, **WINDOW, "height": height})


def main():
    os.environ["GPUJOB_USER"] = "me"
    with (
        TemporaryDirectory() as code,
        gpujob.LocalCluster(nodes=2, gpus_per_node=4, workdir=code) as cluster,
        gpujob.Client(kubeconfig=cluster.kubeconfig) as client,
        client.ui(no_browser=True) as url,
    ):
        Path(code, "train.py").write_text(TRAIN)
        job = client.submit(training(code))
        next(client.logs(job, follow=True, pattern="^step 290/"))
        take_picture(url)
        client.delete(job, purge=True)


if __name__ == "__main__":
    main()
