"""The node's process. The daemon starts it, with the cluster's folder as its argument."""

import asyncio
import logging
import os
import resource
import sys
from pathlib import Path

from gpujob.kube import connect
from gpujob.local import linux, messages, pki
from gpujob.local.node.agent import Agent
from gpujob.local.node.claims import Provisioner
from gpujob.local.node.devices import GpuPool
from gpujob.local.node.host import Host
from gpujob.local.node.registration import Registration
from gpujob.local.node.runtime import Runtime
from gpujob.local.node.sandbox.network import Network
from gpujob.local.node.sandbox.runtime import SandboxRuntime
from gpujob.local.node.server import serving
from gpujob.local.programs import Programs


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s %(message)s")
    # Each pod holds a dozen descriptors. Containers inherit the limit, as they do from a runtime.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    folder, is_plain = Path(sys.argv[1]), "--plain" in sys.argv[2:]
    if not is_plain:
        # Not left to bubblewrap, which covers parts of /proc. Containers could not mount theirs.
        linux.mount_proc()
    network = None if is_plain else Network()
    settings = messages.read_settings()  # They arrive once the API server is up.
    try:
        asyncio.run(_serve(folder, network, settings))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None  # So that the log ends with the cause.


async def _serve(folder: Path, network: Network | None, settings: messages.ClusterSettings) -> None:
    programs = Programs(Path(settings.programs))
    workdir = Path(os.fsdecode(settings.workdir))
    runtime = SandboxRuntime(network, programs, workdir) if network else _plain_runtime(folder)
    pools = {
        f"local-{number}": GpuPool(gpus, settings.gpu_resource)
        for number, gpus in enumerate(settings.nodes)
    }
    async with connect(kubeconfig=folder / "kubeconfig") as client, asyncio.TaskGroup() as tasks:
        host = Host(client, runtime, workdir, folder)
        agent = Agent(host, pools, tasks)
        agent.start()
        provisioner = Provisioner(client, persistent=settings.persistent)
        tasks.create_task(provisioner.serve())
        if settings.persistent:
            await provisioner.restore_claims()
            tasks.create_task(provisioner.keep_restoring_claims())
        tls = pki.server_context(folder / "pki")
        async with serving(agent.find_worker, host.links, tls) as port:
            for name, pool in pools.items():
                registration = Registration(client, name, pool, port)
                await registration.register()
                tasks.create_task(registration.keep_alive(host.links))
            messages.report(messages.Ready(str(folder)))
            await asyncio.Event().wait()


def _plain_runtime(folder: Path) -> Runtime:
    from gpujob.local.node.plain.runtime import PlainRuntime  # It imports much, and few need it.

    return PlainRuntime(folder)


if __name__ == "__main__":
    main()
