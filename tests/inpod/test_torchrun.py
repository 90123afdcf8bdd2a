"""What the standby changes in torchrun's own process."""

import pytest

from tests.inpod.attempts import SAY, facts
from tests.inpod.test_preload import torchrun

# Rank 0 fails at once. Rank 1 waits until it is gone, and then still has its say.
SCRIPT = f"""{SAY}
import os, pathlib, sys, time
first = pathlib.Path("../first")
if os.environ["RANK"] == "0":
    first.with_name("draft").write_text(str(os.getpid()))
    first.with_name("draft").rename(first)
else:
    while not (first.exists() and ") Z " in open(f"/proc/{{first.read_text()}}/stat").read()):
        time.sleep(0.01)
    say("outlived")
sys.exit(1)
"""


@pytest.mark.torch
@pytest.mark.slow
def test_torchrun_wakes_when_its_last_worker_exits_and_no_sooner(start_pod):
    command = torchrun("--monitor-interval=3600", "train.py")
    assert facts(start_pod({"train.py": SCRIPT}, *command, preload=["json"]), 0) == [["outlived"]]
