"""Runs a copy's shell scripts on this machine, in place of a pod."""

import asyncio
import os
import shutil
import subprocess
from contextlib import suppress

import pytest

from gpujob.sdk.remote import pod_files


class Rank:
    pod = container = "worker-0"


def run_here(monkeypatch, tmp_path, *, busybox):
    env = dict(os.environ)
    if busybox:
        if not (program := shutil.which("busybox")):
            pytest.skip("BusyBox is not installed")
        (tmp_path / "bin").mkdir()
        subprocess.run([program, "--install", "-s", tmp_path / "bin"], check=True)
        env["PATH"] = str(tmp_path / "bin")

    async def run_command(_client, _pod, command, *, stdin, stdout, stderr, **_):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(*command, env=env, **pipes)

        async def feed():
            with suppress(ConnectionError):
                async for data in stdin:
                    process.stdin.write(data)
                    await process.stdin.drain()
            process.stdin.close()

        async def drain(stream, write):
            while data := await stream.read(65536):
                await write(data)

        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(drain(process.stdout, stdout))
                tasks.create_task(drain(process.stderr, stderr))
                if stdin:
                    tasks.create_task(feed())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            process.stdin.close()  # As a kubelet does, which leaves the command running.
            await process.communicate()
        return process.returncode

    monkeypatch.setattr(pod_files, "run_command", run_command)
