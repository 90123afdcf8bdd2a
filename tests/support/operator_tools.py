"""Helm and Prometheus, installed from conda-forge on first use."""

import asyncio
import fcntl
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rattler

from gpujob.local.programs import cache_folder

CHART = Path(__file__).parents[2] / "deploy" / "chart"


def helm():
    return installed("kubernetes-helm") / "bin" / "helm"


def prometheus():
    return installed("prometheus") / "bin" / "prometheus"


def installed(package):
    prefix = cache_folder() / "test-tools" / package
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not prefix.is_dir():
            # On a thread of its own, because the caller may have an event loop running.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(asyncio.run, _install(package, prefix)).result()
    return prefix


async def _install(package, prefix):
    with tempfile.TemporaryDirectory(dir=prefix.parent) as folder:
        staging = Path(folder)
        records = await rattler.solve(
            ["conda-forge"],
            [package],
            gateway=rattler.Gateway(cache_dir=staging / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, staging / "prefix", cache_dir=staging / "packages", show_progress=False
        )
        (staging / "prefix").rename(prefix)  # In one step, so a prefix that exists is whole.
