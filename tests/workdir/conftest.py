import pytest

from tests.sdk.conftest import client, user  # noqa: F401


@pytest.fixture
def folder(tmp_path):
    """Writes files, given as name and text, into a project's folder, and returns that."""
    root = tmp_path / "my project"
    root.mkdir()

    def write(files=()):
        for name, text in dict(files).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return root

    return write
