import asyncio
import errno
import os
import re
from datetime import UTC, datetime

import pytest

from gpujob.kube import ApiError
from gpujob.kube.log_tails import read_tail
from gpujob.local.node.logs import Log, LogOptions
from tests.local.support import python, sh, wait_for_file, waiting


async def test_kubectls_flags_choose_the_container_the_lines_and_their_timestamps(
    pods, local_cluster
):
    script = "echo one; echo two >&2; printf thr; sleep 0.1; echo ee; printf four"
    await pods.output("a", sh(script), sh("echo other", "other"))

    def logs(*flags):
        return local_cluster.kubectl("logs", "a", "-n", pods.namespace, *flags).stdout

    assert logs() == logs("--follow") == logs("--since=1h") == "one\ntwo\nthree\nfour"
    assert logs("--container=other") == "other\n"
    assert logs("--tail=2") == "three\nfour"
    assert logs("--tail=0") == ""
    assert logs("--limit-bytes=6") == "one\ntw"
    stamp = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}Z"
    assert re.fullmatch(f"{stamp} three\n{stamp} four", logs("--timestamps", "--tail=2"))


async def test_the_tail_of_a_long_log_is_found_without_reading_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr("gpujob.local.node.logs._BETWEEN_INDEX_ENTRIES", 1)
    log, lines = Log(tmp_path / "log"), [b"x" * (n % 9) + b"\n" for n in range(30)]
    data = b"".join(lines)
    for start in range(0, len(data), 5):
        log._append(data[start : start + 5])
    log.close()

    async def tail(count):
        return b"".join([chunk async for chunk in log.read(LogOptions(tail_lines=count))])

    for count in range(31):
        assert await tail(count) == b"".join(lines[30 - count :])
    with (tmp_path / "log").open("r+b") as file:
        file.write(b"\xff" * 100)
    assert await tail(1) == lines[-1]


@pytest.fixture
def disk(monkeypatch):
    """Lets a log's file grow to `disk.room` bytes, and then fails as a full disk does."""

    def disk(descriptor, data, offset, pwrite=os.pwrite):
        if offset >= disk.room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return pwrite(descriptor, data[: disk.room - offset], offset)

    monkeypatch.setattr(os, "pwrite", disk)
    return disk


def numbers(start, stop):
    return [b"%d\n" % number for number in range(start, stop)]


async def lines_of(log, **selection):
    return b"".join([chunk async for chunk in log.read(LogOptions(**selection))]).splitlines(True)


@pytest.mark.parametrize("room", [0, 14, 20, 27, 100])
async def test_lines_outlast_a_full_disk_and_are_stored_once_it_has_room(tmp_path, disk, room):
    log, disk.room = Log(tmp_path / "log"), room
    follower = asyncio.create_task(lines_of(log, follow=True))
    for line in numbers(0, 50):
        log._append(line)
        await asyncio.sleep(0)
    assert await lines_of(log) == numbers(0, 50)
    assert await lines_of(log, tail_lines=2) == numbers(48, 50)
    disk.room = 10**6
    log.close()
    assert await follower == await lines_of(Log(tmp_path / "log", earlier=True)) == numbers(0, 50)


@pytest.mark.parametrize("recovers", [True, False])
async def test_a_log_says_how_much_was_dropped(tmp_path, disk, monkeypatch, recovers):
    monkeypatch.setattr("gpujob.local.node.logs._MOST_UNWRITTEN", 10 * 14)  # Ten frames.
    log, disk.room = Log(tmp_path / "log"), 0
    for line in numbers(0, 50):
        log._append(line)
    if recovers:
        disk.room = 10**6
        log._append(b"50\n")
    log.close()
    assert await lines_of(log) == [
        *numbers(0, 10),
        b"gpujob: the disk is full, so output is dropped from here on\n",
        b"gpujob: 40 lines (120 bytes) were dropped because the disk was full\n",
        *numbers(50, 50 + recovers),
    ]


@pytest.mark.parametrize("room", [28, 30, 41])
async def test_a_log_says_that_its_end_went_with_the_node(tmp_path, disk, room):
    log, disk.room = Log(tmp_path / "log"), room
    for line in numbers(0, 5):
        log._append(line)
    log.close()
    for _ in "still full", "again":
        *kept, last = await lines_of(Log(tmp_path / "log", earlier=True))
        assert kept == numbers(0, 2)
        assert last.startswith(b"gpujob: the end of this log was lost")


async def test_since_time_leaves_out_earlier_lines(pods, tmp_path):
    await pods.create("a", sh(f"echo early; {wait_for_file(tmp_path / 'go')}; echo late"))
    await pods.printed("a", "early")
    await asyncio.sleep(1)  # The API counts whole seconds.
    between = datetime.now(UTC)
    (tmp_path / "go").touch()
    await pods.ended("a")
    assert await pods.logs("a", since_time=between) == "late\n"


@pytest.mark.parametrize("ending", ["", r"\n"], ids=["unfinished", "finished"])
async def test_a_progress_bar_has_the_time_of_its_latest_redraw(pods, tmp_path, ending):
    redraw = rf"printf '\rlate{ending}'"
    await pods.create("a", sh(f"printf early; {wait_for_file(tmp_path / 'go')}; {redraw}"))
    await pods.printed("a", "early")
    between = datetime.now(UTC)
    (tmp_path / "go").touch()
    await pods.ended("a")
    tail = await read_tail(pods.client, pods.namespace, "a", None)
    assert (tail.time > between, tail.last_state) == (True, "late")


async def test_a_follower_gets_all_output_of_a_pod_that_is_deleted_at_once(pods, tmp_path):
    script = f"""
import os, time
print("unbuffered")
while not os.path.exists("{tmp_path}/go"):
    time.sleep(0.05)
for line in range(2000):
    print(line, "x" * 20000)
"""
    await pods.create("a", python(script))
    await pods.ready("a")
    chunks = pods.client.logs("a", namespace=pods.namespace, follow=True)
    output = await anext(chunks)
    (tmp_path / "go").touch()
    await pods.ended("a")
    await pods.delete("a")
    await pods.gone("a")
    output += b"".join([chunk async for chunk in chunks])
    assert output.decode().splitlines() == [
        "unbuffered",
        *(f"{n} {'x' * 20000}" for n in range(2000)),
    ]


async def test_refusals_are_a_kubelets(pods, local_cluster):
    await pods.create("a", sh("true"), volumes=[{"name": "v", "secret": {"secretName": "absent"}}])
    await pods.until("a", waiting)
    with pytest.raises(ApiError, match='in pod "a" is waiting to start: ContainerCreating'):
        await pods.logs("a")
    with pytest.raises(ApiError, match=r"previous terminated container .* not found"):
        await pods.logs("a", previous=True)
    result = local_cluster.kubectl("attach", "a", "-n", pods.namespace, check=False)
    assert "serves only logs, exec, attach and" in result.stderr
