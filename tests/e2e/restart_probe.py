"""A rank that writes down what it sees, leaves a mess, and then does what its plan says."""

import importlib
import json
import os
import pathlib
import resource
import signal
import sys
import tempfile
import time


def probe(out, version, plan, library):
    was_warm, env = library in sys.modules, dict(os.environ)
    os.environ.update(LIBRARY_MODE="the script's own", TORCH_ALLOW_TF32_CUBLAS_OVERRIDE="1")
    module = importlib.import_module(library)
    folder = pathlib.Path(out, version, env["GPUJOB_ATTEMPT"])
    folder.mkdir(parents=True, exist_ok=True)
    step = plan[len(list(folder.parent.iterdir())) - 1]

    mine = pathlib.Path(tempfile.gettempdir()), pathlib.Path("/dev/shm")
    mine += (pathlib.Path.cwd(),) * ("GPUJOB_CODE" in env)
    seen = {
        "env": env,
        "files": {
            str(path): [path.stat().st_mode, path.is_file() and path.read_text()]
            for top in mine
            for path in top.rglob("*.txt")
            if path != pathlib.Path.cwd() / "mess.txt"  # The working folder's new files are kept.
        },
        "installed": pathlib.Path(sys.prefix, "mess.txt").exists(),
        "folder": str(pathlib.Path.cwd()),
        "library": module.backends.cuda.matmul.allow_tf32 if library == "torch" else module.MODE,
        "edition": getattr(module, "EDITION", ""),
        "umask": os.umask(0o077),
        "limit": resource.getrlimit(resource.RLIMIT_NOFILE),
        "handlers": [repr(signal.getsignal(n))[:30] for n in (1, 2, 10, 13, 15, 17)],
        "stdin": sys.stdin.read(),
    }
    for top in (*mine, pathlib.Path(sys.prefix)):
        for path in [*top.glob("*.txt"), top / "mess.txt"]:
            with path.open("a") as file:
                file.write("spoilt")

    def save(*_):
        (folder / f"{env['RANK']}.saved").touch()
        os._exit(0)

    signal.signal(signal.SIGUSR1, save)
    (folder / f"{env['RANK']}.draft").write_text(json.dumps([was_warm, seen]))
    (folder / f"{env['RANK']}.draft").rename(folder / f"{env['RANK']}.json")
    if step == "stall":  # A stall before the first step would get new pods.
        print("step 1/10 loss=0.5")
    while step != "stall":
        if len(list(folder.glob("*.json"))) == int(env["WORLD_SIZE"]):
            if step == "succeed":
                return "the result"
            if step == "crash" and env["RANK"] == "1":
                raise ValueError("a line of the log")
        print("waiting")
        time.sleep(0.2)
    return time.sleep(600)


if __name__ == "__main__":
    probe(**json.loads(sys.argv[1]))
