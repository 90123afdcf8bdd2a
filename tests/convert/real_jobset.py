"""Runs JobSet's real controller beside a local cluster."""

import json
from contextlib import contextmanager

from tests.gang.stand_ins import install
from tests.support.peers import WebhookServer, checkout_of, running

CHECKOUT, needs_jobset = checkout_of("JobSet", "GPUJOB_JOBSET")


@contextmanager
def jobset_controller(cluster, folder):
    server = WebhookServer(folder)
    crd = CHECKOUT / "config/components/crd/bases/jobset.x-k8s.io_jobsets.yaml"
    cluster.kubectl("create", "-f", crd)
    install(cluster, *server.configurations(CHECKOUT, "jobset"))
    settings = {
        "apiVersion": "config.jobset.x-k8s.io/v1alpha1",
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": "0"},
        "metrics": {"bindAddress": "0"},
        "webhook": server.settings,
        "leaderElection": {"leaderElect": False},
        "internalCertManagement": {"enable": False},
    }
    config, log = folder / "jobset.json", folder / "jobset.log"
    config.write_text(json.dumps(settings))
    with running(cluster, log, CHECKOUT / "bin/manager", f"--config={config}") as manager:
        server.wait(manager, log)
        yield
