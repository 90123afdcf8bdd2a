"""`.env` files, as shells and Windows write them."""

import io
import json
import subprocess
import sys
import tarfile

import pytest

import gpujob
from gpujob.files import FileError, read_env_file
from gpujob.sdk.define.code.staging import Staged
from tests.support.commands import invoke

TEXT = r"""# tokens
export HF_TOKEN=hf_abc  # mine

  SPACED = two words
EMPTY=
NAME="Zoë # 1"
PASSWORD=pa$$w0rd$nowhere#1
SINGLE='${HF_TOKEN} \\server\new'
HOST=db
URL="x://${HOST}/$HOST/\$HOST/${NO_SUCH_NAME:-5}"
WINDOWS=C:\new\table
KEY="one\ntwo
three"
HOST=last
export HOST
"""
VALUES = {
    "HF_TOKEN": "hf_abc",
    "SPACED": "two words",
    "EMPTY": "",
    "NAME": "Zoë # 1",
    "PASSWORD": "pa$$w0rd$nowhere#1",
    "SINGLE": r"${HF_TOKEN} \\server\new",
    "HOST": "last",
    "URL": "x://db/db/$HOST/5",
    "WINDOWS": r"C:\new\table",
    "KEY": "one\ntwo\nthree",
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_every_way_of_saving_it_gives_the_same_values(tmp_path, encoding, newline):
    (tmp_path / ".env").write_text(TEXT, encoding=encoding, newline=newline)
    assert read_env_file(str(tmp_path / ".env")) == VALUES


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"s3cret", "is not NAME=VALUE"),
        (b"s3cret/+x==", "is not NAME=VALUE"),
        (b'$env:B="s3cret"', "is not NAME=VALUE"),
        (b"set B=s3cret", "is not of the form"),
        (b"B: s3cret", "is not of the form"),
        (b'B="s3cret', "stray quote"),
        (b"B='s3'cret'", "stray quote"),
        (b"B=x${s3cret}", "B uses a variable that no earlier line sets"),
        (b"B=$PATH:s3cret", "B uses a variable that no earlier line sets"),
        (b'B="C:\\new\\s3cret"', "B looks like a path"),
        (b'B="$(cat s3cret)"', "B has syntax that only a shell can read"),
        (b"export B=s3cret C=2", "B has syntax that only a shell can read"),
        (b"B=s3cret; export B", "B has syntax that only a shell can read"),
        ("B=\u201cs3cret\u201d".encode(), "B is in typographic quotes"),
        (b"B=s3cret\xe9", "not valid UTF-8"),
        ("B=s3cret".encode("utf-16-le"), "holds a NUL"),  # As PowerShell's >> appends.
    ],
)
def test_a_line_that_cannot_be_read_is_named_and_not_shown(tmp_path, line, message):
    (tmp_path / ".env").write_bytes(b"A=1\n\n" + line + b"\n")
    with pytest.raises(FileError, match=rf"\.env:3: .*{message}") as refused:
        read_env_file(str(tmp_path / ".env"))
    assert "cret" not in str(refused.value)


def test_variables_that_double_each_other_are_refused_before_they_fill_the_memory(tmp_path):
    (tmp_path / ".env").write_text("A=ab\n" + "A=$A$A\n" * 100)
    with pytest.raises(FileError, match="A is longer than the 128 KiB"):
        read_env_file(str(tmp_path / ".env"))


def test_values_are_sent_as_utf8_in_any_locale(folder):
    code = (
        "import gpujob, sys; from gpujob.sdk.define.code.staging import Staged;"
        "print(*Staged.of(gpujob.job(['a'], env_file=sys.argv[1])).variables.values())"
    )
    command = [sys.executable, "-c", code, folder({".env": "A=ë"}) / ".env"]
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert subprocess.check_output(command, env=ascii_only).strip() == rb"{'A': b'\xc3\xab'}"


def test_a_later_file_wins_and_a_flag_wins_over_both(folder):
    root = folder({"a.env": "A=a\nB=a\nC=a\nD=a", "b.env": "B=b"})
    files = [root / "a.env", root / "b.env"]
    job = gpujob.job(["true"], env_file=files, env={"C": "flag"}, secret_env={"D": "flag"})
    sent = {k: v for data in Staged.of(job).variables.values() for k, v in data.items()}
    assert sent == {"A": b"a", "B": b"b", "D": b"flag"}
    assert [v for v in job.spec.env if "value" in v] == [{"name": "C", "value": "flag"}]


@pytest.mark.filterwarnings(
    "ignore:code. these have the name of an --env-file", "error:code. these hold"
)
def test_the_file_is_not_sent_with_the_code_whatever_its_name(folder):
    root = folder({"prod.cfg": "A=1", "train.py": ""})
    first = gpujob.job(["true"], code=root, env_file=root / "prod.cfg")
    without_code = gpujob.job(["true"], env_file=root / "prod.cfg")
    for job in first, gpujob.job(like=first, code=root), gpujob.job(like=without_code, code=root):
        with tarfile.open(fileobj=io.BytesIO(gpujob.snapshot_of(job).archive)) as archive:
            assert [member.name for member in archive if member.isfile()] == ["train.py"]


def test_a_sweeps_placeholder_in_the_file_is_refused_since_it_would_stay_unfilled(folder):
    job = gpujob.job(["train", "{LR}"], env_file=folder({".env": "OUT=/runs/{LR}"}) / ".env")
    with pytest.raises(gpujob.InvalidJob, match=r"\{LR\} is in the secret variable OUT"):
        gpujob.sweep(job, {"LR": [1, 2]})


def test_a_file_that_sets_nothing_clears_nothing(folder):
    old = gpujob.job(["true"], secret_env={"A": "1"})
    assert gpujob.job(like=old, env_file=folder({".env": "# none"}) / ".env") == old


def test_the_job_names_the_variables_and_holds_no_value(folder):
    root = folder({".env": "TOKEN=s3cret"})
    flags = ("run", "--no-settings", "--dry-run", "-ojson", "--image=i", "--env-file")
    ran = invoke(root / "none", *flags, str(root / ".env"), "true")
    assert json.loads(ran.stdout)["spec"]["env"][0]["valueFrom"]["secretKeyRef"]["key"] == "TOKEN"
    assert "s3cret" not in ran.output
    missing = invoke(root / "none", *flags, "absent.env", "true")
    assert (missing.exit_code, "absent.env: No such file" in missing.stderr) == (1, True)
