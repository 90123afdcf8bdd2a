import json
from pathlib import Path

import pytest
import yaml

from gpujob.files import FileError, read_jobs, syntax


@pytest.fixture(params=["CBaseLoader", "BaseLoader"])
def either_parser(request, monkeypatch):
    if not hasattr(yaml, request.param):
        pytest.skip("PyYAML was built without libyaml")
    monkeypatch.setattr(syntax, "_PARSER", getattr(yaml, request.param))


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Reads text or bytes as the file job.yaml."""
    monkeypatch.chdir(tmp_path)

    def read(content):
        Path("job.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_jobs(["job.yaml"])

    return read


@pytest.fixture
def refusal(read):
    """The lines of the error that a file gives."""

    def refusal(content):
        with pytest.raises(FileError) as error:
            read(content)
        return str(error.value).splitlines()

    return refusal


@pytest.fixture
def kubectl_reads(control_plane):
    """What the real kubectl makes of the fields in some YAML."""

    def kubectl_reads(text):
        header = "apiVersion: example.com/v1\nkind: Sample\nmetadata: {name: sample}\n"
        command = ["label", "--local", "-f", "-", "read=yes", "-o", "json"]
        document = json.loads(control_plane.kubectl(*command, stdin=header + text).stdout)
        return {k: v for k, v in document.items() if k not in ("apiVersion", "kind", "metadata")}

    return kubectl_reads
