"""Put at the top of a training script, this lets a test steer it through files in $STEERING.

`slow` makes each step take 0.1 s, and `crash-RANK` kills that rank. Each rank writes a dot for each
step that it makes to `steps-ATTEMPT-RANK`, and makes `warm-ATTEMPT-RANK` if it finds
Transformers imported already.
"""

import os
import signal
import sys
import time
from pathlib import Path

import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_pre_hook

FOLDER = Path(os.environ["STEERING"])
if "transformers" in sys.modules:
    (FOLDER / f"warm-{os.environ['GPUJOB_ATTEMPT']}-{os.environ['RANK']}").touch()


def before_step(*_):
    rank = dist.get_rank() if dist.is_initialized() else 0
    if (crash := FOLDER / f"crash-{rank}").exists():
        crash.unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    with (FOLDER / f"steps-{os.environ['GPUJOB_ATTEMPT']}-{rank}").open("a") as file:
        file.write(".")
    if (FOLDER / "slow").exists():
        time.sleep(0.1)


register_optimizer_step_pre_hook(before_step)
