import json
import time
from contextlib import closing

import pytest

from gpujob.api.validation.crd import crd
from tests.api.support import Server


@pytest.fixture(scope="session")
def crd_installed(control_plane):
    control_plane.kubectl("apply", "-f", "-", stdin=json.dumps(crd()))
    # `kubectl wait` fails outright on a CRD that has no conditions yet.
    while control_plane.kubectl("get", "--raw=/apis/gpucloud.dev/v1/gpujobs", check=False).stderr:
        time.sleep(0.1)


@pytest.fixture(scope="module")
def server(control_plane, crd_installed, tmp_path_factory):
    server = Server(control_plane, tmp_path_factory.mktemp("client"))
    with closing(server.connection):
        yield server
