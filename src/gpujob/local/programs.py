"""The programs that the local cluster runs, installed from conda-forge on first use."""

import asyncio
import fcntl
import hashlib
import platform
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from gpujob.local.errors import LocalClusterError
from gpujob.local.folders import cache_folder

KUBERNETES_VERSION = "1.34"

_CHANNEL = "conda-forge"
_PACKAGES = (
    f"kubernetes-server {KUBERNETES_VERSION}.*",
    f"kubernetes-client {KUBERNETES_VERSION}.*",
    "etcd 3.4.*",
    "bubblewrap >=0.11",
    "passt >=2025",
)


@dataclass(frozen=True)
class Programs:
    """A complete installation of the programs."""

    prefix: Path

    def path(self, name: str) -> Path:
        return self.prefix / "bin" / name


def ensure_programs() -> Programs:
    """Return the installed programs, installing them first if need be.

    The prefix appears by one rename, so if it exists it is whole. Its name depends on the package
    list, so releases of gpujob that need different programs can share a cache.
    """
    digest = hashlib.sha256(repr(_PACKAGES).encode()).hexdigest()[:8]
    prefix = cache_folder() / "programs" / f"{KUBERNETES_VERSION}-{platform.machine()}-{digest}"
    try:
        if not prefix.is_dir():
            _install_once(prefix)
    except OSError as error:
        raise LocalClusterError(
            f"Cannot install the local cluster's programs in {prefix.parent}: "
            f"{error.strerror}. Set XDG_CACHE_HOME to a writable folder with 1 GB free."
        ) from error
    return Programs(prefix)


def _install_once(prefix: Path) -> None:
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("Waiting for another gpujob to finish installing Kubernetes", file=sys.stderr)
            fcntl.flock(lock, fcntl.LOCK_EX)
        if prefix.is_dir():
            return
        staging = prefix.parent / "staging"
        shutil.rmtree(staging, ignore_errors=True)  # What a killed installation left.
        try:
            _download(staging)
            (staging / "prefix").rename(prefix)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _download(staging: Path) -> None:
    print(
        f"Installing Kubernetes {KUBERNETES_VERSION} from {_CHANNEL} in {staging.parent} "
        "(first run only)",
        file=sys.stderr,
    )
    # The caller may have an event loop running, as a notebook has, so ours gets its own thread.
    loop = asyncio.new_event_loop()
    install = loop.create_task(_solve_and_install(staging))
    try:
        with ThreadPoolExecutor(1) as thread:
            try:
                thread.submit(loop.run_until_complete, install).result()
            finally:
                loop.call_soon_threadsafe(install.cancel)  # On Ctrl-C it is still running.
    except Exception as error:  # rattler's errors share no base class.
        cause = " ".join(str(error).split())
        raise LocalClusterError(
            f"Cannot install Kubernetes from {_CHANNEL}: {cause}. Check the network (HTTPS_PROXY "
            f"is honoured) and that {staging.parent} has 1 GB free, then run the command again."
        ) from error
    finally:
        loop.close()


async def _solve_and_install(staging: Path) -> None:
    # Imported here because only a first run needs them.
    import rattler
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress

    columns = ("{task.description}", BarColumn(), DownloadColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:
        bar = progress.add_task("Resolving", total=None)
        records = await rattler.solve(
            [_CHANNEL],
            _PACKAGES,
            gateway=rattler.Gateway(cache_dir=staging / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        total = sum(record.size or 0 for record in records)
        progress.update(bar, description="Downloading", total=total)
        received: dict[int, int] = {}

        class Reporter(rattler.InstallerReporter):
            """Adds up rattler's downloads on one progress bar.

            Each `start` returns the token by which later calls name that download.
            """

            def on_populate_cache_start(self, operation: int, package_name: str) -> int:
                return operation

            def on_download_start(self, cache_entry: int) -> int:
                return cache_entry

            def on_download_progress(self, download_idx: int, done: int, _: int | None) -> None:
                received[download_idx] = done
                progress.update(bar, completed=sum(received.values()))

        reporter = Reporter()  # type: ignore[abstract]  # The other methods default to nothing.
        await rattler.install(
            records, staging / "prefix", cache_dir=staging / "packages", reporter=reporter
        )
        progress.update(bar, description="Installed", completed=total)
