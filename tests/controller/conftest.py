import pytest

from tests.support.stage import install_crd, open_stage


@pytest.fixture(scope="session")
def gpujob_crd(control_plane):
    install_crd(control_plane)


@pytest.fixture
async def stage(gpujob_crd, control_plane, namespace, tmp_path):
    """A namespace with a controller of its own."""
    async with open_stage(control_plane, namespace, tmp_path) as stage:
        await stage.start_controller()
        yield stage
