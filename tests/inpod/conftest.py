import pytest

from tests.inpod.pods import Pod, free_port


@pytest.fixture
def start_pod(tmp_path):
    """Starts a supervised pod whose working folder, `tmp_path / "code"`, has these files."""
    pods, code = [], tmp_path / "code"
    code.mkdir()

    def start(files, *command, **options):
        for name, text in files.items():
            (code / name).parent.mkdir(parents=True, exist_ok=True)
            (code / name).write_text(text)
        options = {"port": free_port(), "cwd": code} | options
        pods.append(Pod(tmp_path, command or ["python", "train.py"], **options))
        return pods[-1]

    yield start
    for pod in pods:
        pod.end()
