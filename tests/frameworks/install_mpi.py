"""Open MPI, OpenSSH and mpi4py from conda-forge. Run it to install them in this environment."""

import asyncio
import os
import sys
from pathlib import Path

import rattler

FOLDER = Path(sys.prefix) / "mpi"
# The two series launch through different programs, which read their settings differently.
SERIES = ("4.1", "5.0")
PYTHON = "{}.{}".format(*sys.version_info)  # Local pods use this interpreter, with that mpi4py.


def environment(series):
    """The variables under which an installed series is found."""
    prefix = FOLDER / series
    return {
        "PATH": f"{prefix / 'bin'}:{os.environ['PATH']}",
        "PYTHONPATH": str(prefix / "lib" / f"python{PYTHON}" / "site-packages"),
    }


async def install():
    gateway = rattler.Gateway(cache_dir=FOLDER / "index")
    for series in SERIES:
        records = await rattler.solve(
            ["conda-forge"],
            [f"openmpi {series}.*", "openssh 10.*", "mpi4py 4.*", f"python {PYTHON}.*"],
            gateway=gateway,
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, FOLDER / series, cache_dir=FOLDER / "packages", show_progress=False
        )


if __name__ == "__main__":
    asyncio.run(install())
