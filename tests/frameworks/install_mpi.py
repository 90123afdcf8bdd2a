"""Installs each tested series of Open MPI, with OpenSSH and mpi4py, from conda-forge.

Usage: install_mpi.py FOLDER
"""

import asyncio
import sys
from pathlib import Path

import rattler

# The two series launch through different programs, which read their settings differently.
SERIES = ("4.1", "5.0")


async def install(folder):
    gateway = rattler.Gateway(cache_dir=folder / "index")
    for series in SERIES:
        records = await rattler.solve(
            ["conda-forge"],
            [f"openmpi {series}.*", "openssh 10.*", "mpi4py 4.*", "python 3.11.*"],
            gateway=gateway,
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, folder / series, cache_dir=folder / "packages", show_progress=False
        )


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]).resolve()))
