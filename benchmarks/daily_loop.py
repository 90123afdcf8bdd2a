"""How long a job's first line takes with `--code`, a sweep to submit and a saved file to arrive.

`python -m benchmarks.daily_loop` runs the real command against a local cluster of its own.
"""

import argparse
import os
import random
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import gpujob

FILES, FILE_BYTES, SWEEP_JOBS = 1_000, 5_000, 200
PLAIN, WITH_CODE = "First line, without --code", "First line, with --code"


def write_folder(folder):
    """Pieces of the standard library, which pack as a project's source does."""
    text = b"".join(p.read_bytes() for p in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
    rng = random.Random(0)
    for number in range(FILES):
        path = folder / f"package{number % 40}" / f"module{number}.py"
        path.parent.mkdir(exist_ok=True)
        start = rng.randrange(len(text) - FILE_BYTES)
        path.write_bytes(text[start : start + FILE_BYTES])
    (folder / ".gitignore").write_text("".join(f"*.{number}\n" for number in range(100)))


class Terminal:
    def __init__(self, kubeconfig, folder):
        self._env = os.environ | {"KUBECONFIG": str(kubeconfig)}
        self._folder = folder

    def seconds(self, *flags, to_first_line):
        (self._folder / "edit").write_bytes(os.urandom(8))  # So that every run has to upload.
        command = [sys.executable, "-m", "gpujob", "run", "--no-settings", "--image=any", *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        start = time.perf_counter()
        with subprocess.Popen(command, env=self._env, cwd=self._folder, **pipes) as process:
            line = process.stdout.readline()
            first_line = time.perf_counter()
            _, errors = process.communicate()
        if process.returncode or not line:
            sys.exit(errors.decode())
        return (first_line if to_first_line else time.perf_counter()) - start

    def seconds_to_dev_box(self, rounds):
        """From each save, which is a rename as in many editors, until the box prints the file."""
        watch = 'while read -r n; do until grep -sx "$n" package0/saved; do sleep 0.01; done; done'
        command = [sys.executable, "-m", "gpujob", "dev", "--no-settings", "--code=.", watch]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, env=self._env, cwd=self._folder, **pipes) as process:
            for number in range(-1, rounds):  # The first waits for the box to start.
                os.write(process.stdin.fileno(), b"save%d\n" % number)
                start = time.perf_counter()
                (self._folder / "package0/saved.tmp").write_text(f"save{number}\n")
                (self._folder / "package0/saved.tmp").replace(self._folder / "package0/saved")
                if not process.stdout.readline():
                    sys.exit("gpujob dev has ended")
                if number >= 0:
                    yield time.perf_counter() - start
                time.sleep(1)


def measure(terminal, rounds):
    samples = defaultdict(list)
    terminal.seconds("--code=.", "echo", "warm", to_first_line=True)
    for _ in range(rounds):  # They alternate, because a machine's speed drifts.
        for row, flags in (PLAIN, ()), (WITH_CODE, ("--code=.",)):
            samples[row].append(terminal.seconds(*flags, "echo", "line", to_first_line=True))
    pairs = zip(samples[PLAIN], samples[WITH_CODE], strict=True)
    samples["What --code adds (target: 1)"] = [packed - plain for plain, packed in pairs]
    samples["A saved file reaches a dev box (target: 1)"] = [*terminal.seconds_to_dev_box(rounds)]
    values = ",".join(map(str, range(SWEEP_JOBS)))
    sweep = "--code=.", f"--sweep=n={values}", "--max-parallel=2", "--detach", "sleep", "60{n}"
    row = f"Submitting a sweep of {SWEEP_JOBS} jobs with --code (target: 5)"
    for _ in range(rounds):
        time.sleep(2)  # For the statuses of the sweep before.
        samples[row].append(terminal.seconds(*sweep, to_first_line=False))
    return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder, gpujob.LocalCluster() as cluster:
        write_folder(Path(folder))
        samples = measure(Terminal(cluster.kubeconfig, Path(folder)), rounds)
    print("| Measure | Median, in seconds | Range |\n|---|---|---|")
    for row, values in samples.items():
        print(f"| {row} | {median(values):.2f} | {min(values):.2f} to {max(values):.2f} |")


if __name__ == "__main__":
    main()
