"""`profile` names the rank that the others wait for, and no other."""

import json
import re

import pytest

import gpujob
from gpujob.api.reasons.stacks import Frame
from gpujob.inpod.supervisor.ranks import own_frames
from gpujob.sdk.insight import summarize_profile
from gpujob.sdk.remote.profile import (
    Profile,
    ProfileLine,
    RankProfile,
    Samples,
    find_slow,
    read_profile,
)
from tests.sdk.insight import scenes
from tests.support.commands import eventually
from tests.support.specs import short

WORK, EXTRA, WAIT = (Frame("train.py", line, "main") for line in (1, 2, 3))

# A sleep behind the name `wait` stands in for a collective. tests/gpu has real ones.
TRAIN = """\
import os, time, types
barrier = types.SimpleNamespace(wait=time.sleep)
print("training", flush=True)
while True:
    time.sleep(0.03)
    if os.environ["GPUJOB_INDEX"] == "1":
        time.sleep(0.03)  # Slow.
    else:
        barrier.wait(0.03)
"""
NVIDIA_SMI = """\
#!/bin/sh
echo "0, GPU-a, Some GPU, 35, 1000, 8000, [N/A]"
echo "1, GPU-b, Another job's, 99, 7000, 8000, 1400"
"""


def rank(*waits, extra=0.0, joined=True):
    waiting = sum(waits) / len(waits)
    lines = (
        ProfileLine(WORK, 1 - waiting - extra),
        ProfileLine(WAIT, waiting, "waiting"),
        ProfileLine(EXTRA, extra),
    )
    return Samples(joined, waits, lines)


WAITS, BUSY = rank(*[0.17] * 5), rank(*[0.01] * 5, extra=0.16)


@pytest.mark.parametrize(
    ("ranks", "slow"),
    [
        ([WAITS, WAITS, BUSY, WAITS], [2]),
        ([BUSY, WAITS], [0]),
        ([BUSY, WAITS, WAITS, BUSY], [0, 3]),
        ([WAITS] * 4, []),
        ([BUSY], []),
        ([rank(0.1, 0.1, 0.9, 0.1, 0.1)] * 3 + [rank(0.1, 0.1, 0, 0.1, 0.1)], []),
        ([rank(0, 0.5, 0, 0.5, 0)] * 3 + [rank(0, 0, 0, 0, 0, extra=0.2)], [3]),
        ([WAITS, WAITS, rank(*[0] * 5, joined=False)], []),
        ([rank(1), rank(1), rank(0, extra=1)], [2]),
    ],
    ids=[
        *("one of four", "one of two", "two of four", "even", "alone", "one hiccup"),
        *("long steps", "no peer", "hung"),
    ],
)
def test_a_rank_is_slow_if_it_steadily_waits_less_than_its_peers(ranks, slow):
    assert {place: line.at for place, line in find_slow(ranks).items()} == dict.fromkeys(
        slow, EXTRA
    )


@pytest.mark.parametrize(("waiting", "verdict"), [(0, "it is unknown"), (0.1, "No rank holds")])
def test_ranks_that_are_never_seen_to_wait_are_not_called_even(waiting, verdict):
    ranks = tuple(RankProfile(number, "pod", "node", waiting, ()) for number in (0, 1))
    assert verdict in summarize_profile(Profile(5, (), ranks, (), {})).verdict


async def test_a_held_job_has_no_ranks_to_profile():
    with pytest.raises(gpujob.JobError, match="it is held after a failure"):
        await read_profile(None, scenes.job(short(), "Held"), 1)


def test_a_stack_leaves_out_the_frames_of_import_itself():
    frames = [{"file": name} for name in ("lib.py", "<frozen importlib._bootstrap>", "train.py")]
    assert own_frames(frames) == frames[::2]


def test_it_names_the_rank_with_its_node_and_line_and_reads_its_gpus(user, client, folder):
    code = folder({"train.py": TRAIN, "bin/nvidia-smi": NVIDIA_SMI})
    (code / "bin/nvidia-smi").chmod(0o755)
    setup = 'export PATH="$PWD/bin:$PATH" CUDA_VISIBLE_DEVICES=GPU-a'
    job = gpujob.job(["python", "train.py"], name="job", code=code, setup=setup, replicas=3)
    client.submit(job)
    eventually(lambda: user.gpujob("logs", "job").stdout.count("training") == 3)

    found = json.loads(user.gpujob("profile", "job", "--seconds=1", "-o=json").stdout)
    slow = found["ranks"][0]
    assert (found["slowRanks"], slow["pod"], slow["slowAt"]["at"]["line"]) == (
        [1],
        "job-worker-1",
        7,
    )
    gpus = [(gpu["name"], gpu["utilization"], gpu["clockMhz"]) for gpu in found["gpus"]]
    assert gpus == [("Some GPU", 35, None)] * 3
    screen = user.gpujob("profile", "job", "--seconds=1").stdout
    assert re.match(r"Rank 1 on local-\d holds the others up", screen)
    assert "time.sleep(0.03)  # Slow." in screen
    assert "from 0.1 to 600 seconds" in user.gpujob("profile", "job", "--seconds=nan").stderr
