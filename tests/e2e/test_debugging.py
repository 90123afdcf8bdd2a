"""Breakpoints and terminals on the local cluster. tests/inpod has what happens at the prompt."""

import pytest

import gpujob
from tests.kubelet.terminal import Terminal
from tests.support.commands import eventually

TRAIN = """\
import datetime, torch, torch.distributed as dist
dist.init_process_group("gloo", timeout=datetime.timedelta(minutes=10))
class Data:
    def __len__(self): return 2
    def __getitem__(self, item):
        if dist.get_rank() == 1:
            breakpoint()
        return item
for batch in torch.utils.data.DataLoader(Data(), num_workers=1):
    dist.all_reduce(batch)
dist.breakpoint(rank=0)
dist.destroy_process_group()
"""
# The first attempt is ended with Ctrl-C, and the second stops in pdb.
ASK = """\
import os, time
print("size", *os.get_terminal_size())
if os.environ["GPUJOB_ATTEMPT"] == "0":
    time.sleep(600)
code = 0
breakpoint()
raise SystemExit(code)
"""


def stopped(client, count):
    def found():
        stops = client.breakpoints("job")
        return stops if len(stops) == count and all(each.until for each in stops) else None

    return eventually(found)


def test_every_rank_waits_and_why_and_attach_find_them(user, client):
    script = "import os\nbreakpoint()\npass"
    client.submit(gpujob.job(["python", "-c", script], name="job", replicas=2, stall_timeout="1h"))
    client.wait("job", until="Running")
    assert [(each.rank, each.at.line) for each in stopped(client, 2)] == [(0, 2), (1, 2)]
    finding = eventually(
        lambda: next((f for f in client.why("job").findings if f.breakpoints), None)
    )
    assert finding.summary == "Ranks 0-1 wait at a breakpoint."
    with pytest.raises(gpujob.JobError, match="only ranks 0-1 of job stopped at a breakpoint"):
        client.attach("job", rank=2)

    result = client.attach("job", rank=1, stdin=b"os.environ['GPUJOB_INDEX']\n")
    assert (result.exit_code, b"'1'" in result.stdout) == (0, True)
    stopped(client, 2)
    answer = user.gpujob("attach", "job", "--all", stdin="6 * 7\ncontinue\n")
    assert {"[rank 0] 42", "[rank 1] 42"} <= set(answer.stdout.splitlines())
    client.wait("job")


@pytest.mark.slow
def test_each_attempt_in_place_gets_the_terminal_and_pdb_prompts_on_it(user):
    flags = "--name=job", "--image=none", "--no-settings", "--restart-in-place", "--max-retry=1"
    words = (
        "run",
        "-it",
        *flags,
        "--preload=decimal",
        "--idle-timeout=1h",
        "--",
        "python",
        "-c",
        ASK,
    )
    with Terminal(user.cluster, user.namespace, *words) as terminal:
        terminal.expect("size 90 30")
        terminal.type("\x03")
        terminal.expect(r"(?s)KeyboardInterrupt.*\(Pdb\) ")
        terminal.type("code = 9\rcontinue\r")
        assert terminal.finish() == 9
    assert "cannot restart in place" not in terminal.screen
    assert '{"attempt"' not in terminal.screen


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_under_a_warm_torchrun_a_loader_and_a_rank_wait_no_longer_than_their_peers(client, folder):
    command = ["torchrun", "--nproc-per-node=2", "train.py"]
    fields = {"plugins": ["pytorch"], "restart_in_place": True, "no_outputs": True}
    client.submit(gpujob.job(command, name="job", code=folder({"train.py": TRAIN}), **fields))
    client.wait("job", until="Running")

    def logged(text):
        return eventually(lambda: next((x for x in client.logs("job") if text in x.text), None))

    assert "for up to 9 minutes" in logged("Rank 1 waits").text
    assert b"(Pdb) 0\n" in client.attach("job", rank=1, stdin=b"p item\nnobreak\n").stdout
    assert "for up to 30 minutes" in logged("Rank 0 waits").text
    client.attach("job", stdin=b"continue\n")
    client.wait("job")
