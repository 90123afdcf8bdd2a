"""Starts jobs that use each feature of the second release, with that release's own SDK.

Run as a script, with that release on PYTHONPATH and KUBECONFIG set. A rank reports what it sees in
`<job>/<attempt>.<index>` under the current folder, and then does what `<job>/do.<index>` says.
"""

import contextlib
import os
import sys
import time
from pathlib import Path

import gpujob
import gpujob.cli

RANK = """
import json, os, pathlib, signal, sys, time
env = os.environ
folder, index = pathlib.Path(env["NOTES"], env["GPUJOB_NAME"]), env["GPUJOB_INDEX"]
def note(name, text):
    with (folder / f"{name}.{index}").open("a") as file:
        print(text, file=file)
def save(*_):
    note("saved", env["GPUJOB_ATTEMPT"])
    sys.exit()
signal.signal(signal.SIGUSR1, save)
folder.mkdir(exist_ok=True)
print("rank", index, "begins attempt", env["GPUJOB_ATTEMPT"])
seen = [open("cfg").read(), env["FROM_SETUP"], env["TOKEN"], env["WORLD_SIZE"], *sys.argv[1:]]
note(env["GPUJOB_ATTEMPT"], " ".join(seen))
while not (order := folder / f"do.{index}").exists():
    print("step")
    time.sleep(0.2)
action = order.read_text()
order.unlink()
if action == "crash":
    raise ValueError("fault in attempt " + env["GPUJOB_ATTEMPT"])
time.sleep(600 if action == "hang" else 0)
"""
IN_PLACE = ["--restart-in-place", "--preload=decimal"]
# Jobs of two pods, by the flags that they have besides code, setup, a secret and a stop signal.
JOBS = {
    "worker-crashes": IN_PLACE,
    "hub-crashes": IN_PLACE,
    "crashes-meanwhile": IN_PLACE,
    "evicted": IN_PLACE,
    "scaled": IN_PLACE,
    "suspended": IN_PLACE,
    "finishes": IN_PLACE,
    "new-pods": ["--stall-timeout=876000h"],
}
SCALE = 3
# That release's supervisor cannot start a process under conda-forge's Python.
PYTHON = "/usr/bin/python3" if Path(sys.base_prefix, "conda-meta").exists() else "python"


def scaled(x, notes=""):
    while notes and not Path(notes, "function-go").exists():
        time.sleep(0.1)
    if notes and os.environ["GPUJOB_ATTEMPT"] == "0":
        raise ValueError("fault in the function")
    return x * SCALE


def main():
    notes = Path.cwd()
    (code := notes / "code").mkdir()
    (code / "rank.py").write_text(RANK)
    (code / "cfg").write_text("sent")
    common = [
        *("run", "-d", "--image=example/image:1", "--plugin=pytorch", "--max-retry=3"),
        *("--code=code", "--setup=export FROM_SETUP=exported", "--secret-env=TOKEN"),
        *(f"--env=NOTES={notes}", "--stop-signal=SIGUSR1"),
    ]
    sweep = ["--sweep=LR=0.1,0.2", "--max-parallel=1", "--", PYTHON, "rank.py", "{LR}"]
    runs = [
        *(
            [f"--name={name}", "--replicas=2", *JOBS[name], "--", PYTHON, "rank.py"]
            for name in JOBS
        ),
        ["--name=sweep", *sweep],
        ["--name=follower", "--after=sweep-1", "--", "echo", "followed"],
    ]
    os.environ["TOKEN"] = "hush"
    for flags in runs:
        with contextlib.suppress(SystemExit):
            gpujob.cli.main([*common, *flags], standalone_mode=False)
    with gpujob.Client() as client:
        for name, args in {"function": {"notes": str(notes)}, "function-done": {}}.items():
            options = {"name": name, "image": "example/image:1", "max_retry": 1}
            client.submit(gpujob.job(scaled, args={"x": 2, **args}, **options))
        assert client.result("function-done") == 6


if __name__ == "__main__":
    main()
