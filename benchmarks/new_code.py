"""How long an edit takes to reach 4 PyTorch ranks, with `restart --code` and with `run --replace`.

`python -m benchmarks.new_code` runs the real commands against a local cluster of its own. Each time
is from the start of the command until every rank has printed its first line, which follows
`import torch`. The job has just failed, as it has when someone mends a mistake.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import gpujob

RANKS = 4
SECONDS_TO_EDIT = 10
RESTART = "From `restart --code` to the new code's first line (s)"
REPLACE = "From `run --replace` to the new code's first line (s)"
TRAIN = """
import os, pathlib, sys, time
import torch.distributed as dist
print("edition", {edition})
pathlib.Path(sys.argv[1], "{edition}." + os.environ["RANK"]).write_text(str(time.time()))
dist.init_process_group("gloo")
dist.barrier()
mistake
"""


class Researcher:
    def __init__(self, cluster, client, project, notes):
        self._env = os.environ | {"KUBECONFIG": str(cluster.kubeconfig)}
        self._client, self._project, self._notes = client, project, notes
        self._edition = 0

    def run(self, name, *flags):
        job = "--image=any", f"--replicas={RANKS}", "--plugin=pytorch", "--code=."
        command = "--", "torchrun", "train.py", str(self._notes)
        return self._edit(
            name, "run", "-d", "--no-settings", f"--name={name}", *job, *flags, *command
        )

    def restart(self, name):
        return self._edit(name, "restart", name, "--code=.")

    def _edit(self, name, *words):
        """Change the script, type the command, and return the seconds until every rank has it."""
        self._edition += 1
        (self._project / "train.py").write_text(TRAIN.format(edition=self._edition))
        command, typed = [sys.executable, "-m", "gpujob", *words], time.time()
        subprocess.run(command, env=self._env, cwd=self._project, check=True, capture_output=True)
        self._await_failure(name)
        times = [float(note.read_text()) for note in self._notes.glob(f"{self._edition}.*")]
        assert len(times) == RANKS, (self._client.get(name).status, times)
        time.sleep(SECONDS_TO_EDIT)
        return max(times) - typed

    def _await_failure(self, name):
        for job in self._client.watch(name):
            is_current = job.status and job.status.observed_generation == job.metadata.generation
            if is_current and job.status.phase in ("Held", "Failed"):
                return


def measure(rounds):
    """The seconds of each round, by command."""
    samples = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        project, notes = Path(folder, "project"), Path(folder, "notes")
        project.mkdir()
        notes.mkdir()
        with (
            gpujob.LocalCluster(workdir=notes) as cluster,
            gpujob.Client(kubeconfig=cluster.kubeconfig) as client,
        ):
            researcher = Researcher(cluster, client, project, notes)
            researcher.run("held", "--hold-on-failure=1h")
            researcher.run("plain")
            for _ in range(rounds):  # They alternate, because a machine's speed drifts.
                samples[RESTART].append(researcher.restart("held"))
                samples[REPLACE].append(researcher.run("plain", "--replace"))
    return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    samples = measure(parser.parse_args().rounds)
    print("| Measure | Median | Range |\n|---|---|---|")
    for row, values in samples.items():
        print(f"| {row} | {median(values):.2f} | {min(values):.2f} to {max(values):.2f} |")
    print(f"\nThe ratio is {median(samples[RESTART]) / median(samples[REPLACE]):.2f}.")


if __name__ == "__main__":
    main()
