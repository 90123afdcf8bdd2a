"""A rank that writes down what it sees, leaves a mess, and then does what the test tells it."""

import importlib
import json
import os
import pathlib
import resource
import signal
import sys
import tempfile
import termios
import time


def probe(out, library):
    was_warm, env = library in sys.modules, dict(os.environ)
    os.environ.update(LIBRARY_MODE="the script's own", TORCH_ALLOW_TF32_CUBLAS_OVERRIDE="1")
    module = importlib.import_module(library)
    attempt, rank, here = env["GPUJOB_ATTEMPT"], env["RANK"], pathlib.Path.cwd()
    folder = pathlib.Path(out, attempt)
    folder.mkdir(parents=True, exist_ok=True)

    mine = pathlib.Path(tempfile.gettempdir()), pathlib.Path("/dev/shm")
    mine += (here,) * ("GPUJOB_CODE" in env)
    outputs = pathlib.Path(env["GPUJOB_OUTPUTS"]) if "GPUJOB_OUTPUTS" in env else None
    seen = {
        "env": env,
        "files": {
            str(path): [path.stat().st_mode, path.is_file() and path.read_text()]
            for top in mine
            for path in top.rglob("*.txt")
            if not (outputs and path == here / "mess.txt")  # That one is kept.
        },
        "checkpoints": outputs and sorted(p.name for p in outputs.glob(f"[!{attempt}].*.pt")),
        "installed": pathlib.Path(sys.prefix, "mess.txt").exists(),
        "folder": str(here),
        "library": module.backends.cuda.matmul.allow_tf32 if library == "torch" else module.MODE,
        "edition": getattr(module, "EDITION", ""),
        "umask": os.umask(0o077),
        "limit": resource.getrlimit(resource.RLIMIT_NOFILE),
        "handlers": [repr(signal.getsignal(n))[:30] for n in (1, 2, 10, 13, 15, 17)],
        "streams": [[os.isatty(n), os.get_blocking(n)] for n in range(3)],
    }
    if os.isatty(0):
        modes = termios.tcgetattr(0)
        seen["terminal"] = [repr(modes), os.tcgetpgrp(0) == os.getpgrp()]
        modes[3] &= ~(termios.ECHO | termios.ICANON)  # As a program that draws a screen does.
        termios.tcsetattr(0, termios.TCSANOW, modes)
    else:
        seen["stdin"] = sys.stdin.read()
    os.set_blocking(1, False)  # As an event loop does that writes to it.
    if outputs:
        (outputs / f"{attempt}.{rank}.pt").touch()
    for top in (*mine, pathlib.Path(sys.prefix)):
        for path in [*top.glob("*.txt"), top / "mess.txt"]:
            with path.open("a") as file:
                file.write("spoilt")

    def save(*_):
        (folder / f"{rank}.saved").touch()
        os._exit(0)

    signal.signal(signal.SIGUSR1, save)
    (folder / f"{rank}.draft").write_text(json.dumps([was_warm, seen]))
    (folder / f"{rank}.draft").rename(folder / f"{rank}.json")
    while not (folder / "succeed").exists():
        if (folder / "crash").exists() and int(rank) == int(env["WORLD_SIZE"]) - 1:
            raise ValueError("a line of the log")
        if (folder / "debug").exists() and rank == "0":
            breakpoint()
        if (folder / "rest").exists():
            print("step 1/10 loss=0.5")  # A stall before the first step would get new pods.
            time.sleep(600)
        print("waiting")
        time.sleep(0.2)
    return "the result"


if __name__ == "__main__":
    probe(**json.loads(sys.argv[1]))
