"""SIGTERM and SIGHUP end a command as Ctrl-C does."""

import os
import pty
import select
import signal
import subprocess
import sys

import pytest

from tests.support.commands import eventually

# A command of the real program, whose clean-up awaits, prints and lasts until it is let go.
PROGRAM = """
import asyncio, pathlib, signal, sys, time, click
from gpujob.cli import main, signals

mode, folder = sys.argv[1], pathlib.Path(sys.argv[2])
if ignored := sys.argv[3]:
    signal.signal(getattr(signal, ignored), signal.SIG_IGN)

def clean_up():
    print("cleaning", flush=True)
    sys.stdin.read()
    (folder / "clean").touch()

async def work():
    try:
        print("working", flush=True)
        if mode == "flood":
            print("x" * 10**7, flush=True)
        await asyncio.sleep(600)
    finally:
        await asyncio.sleep(0)
        clean_up()

@click.command()
def command():
    if mode != "sync":
        signals.run(work())
    try:
        print("working", flush=True)
        time.sleep(600)
    finally:
        clean_up()

main.get_command = lambda *_: command
main(["list"])
"""


def start(mode, folder, ignored="", stdout=subprocess.PIPE):
    command = [sys.executable, "-c", PROGRAM, mode, folder, ignored]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stdout, text=True)


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_the_clean_up_runs_to_its_end_though_the_signal_comes_twice(mode, number, tmp_path):
    # A script's background job, which is where SIGTERM is used, ignores SIGINT.
    with start(mode, tmp_path, ignored="SIGINT") as process:
        for expected in "working\n", "cleaning\n":
            assert process.stdout.readline() == expected
            process.send_signal(number)
    assert (process.returncode, (tmp_path / "clean").exists()) == (128 + number, True)


def test_nohup_is_respected(tmp_path):
    with start("async", tmp_path, ignored="SIGHUP") as process:
        process.stdout.readline()
        process.send_signal(signal.SIGHUP)
        process.send_signal(signal.SIGTERM)
        assert process.stdout.readline() == "cleaning\n"
    assert process.returncode == 128 + signal.SIGTERM


def test_a_closed_terminal_does_not_cut_the_clean_up_short(tmp_path):
    window, terminal = pty.openpty()
    with start("async", tmp_path, stdout=terminal) as process:
        os.close(terminal)
        seen = b""
        while not seen.endswith(b"\n"):
            seen += os.read(window, 100)
        os.close(window)
        process.send_signal(signal.SIGHUP)
    assert (process.returncode, (tmp_path / "clean").exists()) == (128 + signal.SIGHUP, True)


def test_a_full_pipe_does_not_hold_the_clean_up_back(tmp_path):
    ours, theirs = os.pipe()
    with start("flood", tmp_path, stdout=theirs) as process:
        eventually(lambda: not select.select([], [theirs], [], 0)[1])
        process.terminate()
    os.close(ours)
    os.close(theirs)
    assert (process.returncode, (tmp_path / "clean").exists()) == (128 + signal.SIGTERM, True)
