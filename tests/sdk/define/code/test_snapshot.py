"""What of a folder is sent."""

import io
import os
import random
import stat
import subprocess
import tarfile
import tracemalloc

import pytest

import gpujob
from gpujob.sdk.define.code import snapshot
from gpujob.sdk.define.code.snapshot import pack

NAMES = ["a", "b", "ab", "a.log", "é", "a b", "a ", "#a", "!a", "a1", "[a]"]
# No `a**`: git 2.39 lets that cross slashes, against its own manual.
STEPS = [
    *("a", "b", "ab", "é", "a b", "*", "*", "**", "**", "*.log", "a*", "?", "??", "[ab]", "[!a]"),
    *("a\\ ", "\\#a", "\\!a", "a[0-9]", "a[[:digit:]]", "\\[a]", "[a", "*a*", "*a*b*", "*?*g"),
]


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Without the developer's own settings of git."""
    home = tmp_path_factory.mktemp("home")
    (home / ".config/git").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.delenv("GIT_CONFIG_GLOBAL", raising=False)
    return home


def members(packed):
    with tarfile.open(fileobj=io.BytesIO(packed.archive)) as archive:
        return {member.name: member for member in archive}


def files(root):
    return {name for name, member in members(pack(root)).items() if not member.isdir()}


def git(folder, *words):
    alone = {name: os.environ[name] for name in ("PATH", "HOME", "GIT_CONFIG_NOSYSTEM")}
    return subprocess.check_output(["git", *words], cwd=folder, env=alone)


def random_rules(rng):
    lines = (
        rng.choice(["", "", "", "!", "!", "#"])
        + rng.choice(["", "", "/"])
        + "/".join(rng.choices(STEPS, k=rng.choice([1, 1, 1, 2, 2, 3])))
        + rng.choice(["", "", "", "/", " ", "/ ", "\r"])
        for _ in range(rng.randrange(6))
    )
    return rng.choice(["", "\ufeff"]) + "\n".join(lines)


def grow(rng, folder, depth):
    folder.mkdir()
    if rng.random() < 0.7:
        (folder / ".gitignore").write_bytes(random_rules(rng).encode())
    for name in rng.sample(NAMES, 5):
        if depth and rng.random() < 0.4:
            grow(rng, folder / name, depth - 1)
        elif rng.random() < 0.1:
            (folder / name).symlink_to(".")
        else:
            (folder / name).touch()


def test_it_ignores_what_git_ignores(tmp_path, seeds, home):
    """Each seed is a folder of one repository, so the rules above a folder count too."""
    git(tmp_path, "init")
    (home / ".config/git/ignore").write_text("/*/*/#a\n!a1\n")
    (tmp_path / ".git/info").mkdir(exist_ok=True)
    (tmp_path / ".git/info/exclude").write_text("ab/b\n**/b/a1\n")
    (tmp_path / ".gitignore").write_text("/*/a/*.log\n")
    for seed in seeds(200):
        grow(random.Random(seed), tmp_path / str(seed), 2)
    kept = os.fsdecode(git(tmp_path, "ls-files", "--others", "--exclude-standard", "-z")).split(
        "\0"
    )
    for seed in seeds(200):
        root = tmp_path / str(seed)
        walked = (e for e in snapshot.walk(root) if not stat.S_ISDIR(os.lstat(e.path).st_mode))
        ours = {os.path.relpath(entry.path, tmp_path) for entry in walked}
        assert ours == {name for name in kept if name.startswith(f"{seed}/")}


@pytest.mark.parametrize("marks", [{}, {".git/HEAD": ""}], ids=["plain", "repository"])
@pytest.mark.filterwarnings("ignore:.*git cannot list")
def test_the_global_ignore_file_is_the_one_that_git_reads(folder, home, monkeypatch, marks):
    root = folder({**dict.fromkeys("abc", ""), **marks})
    (home / ".config/git/ignore").write_text("/a\nIcon\r\r\nIcon[\r]\n")
    assert files(root) == {"b", "c"}
    (home / "mine").write_text("b\r\n")
    (home / ".gitconfig").write_text("[core]\nexcludesfile = ~/mine\n")
    assert files(root) == {"a", "c"}
    monkeypatch.setenv("PATH", str(home))  # It has no git.
    assert files(root) == {"b", "c"}
    monkeypatch.setenv("HOME", "/" + "x" * 300)  # Not even root can enter it.
    assert files(root) == {"a", "b", "c"}


@pytest.mark.filterwarnings("ignore:.*git cannot list")
def test_gpujobignore_has_the_last_word_and_environments_stay_home(folder):
    root = folder(
        {
            ".gpujobignore": "notes/\n!weights.bin\n.*ignore\n",
            "src/.gitignore": "*.bin\n",
            **dict.fromkeys(["src/weights.bin", "src/other.bin", "notes/a", "src/env/a.py"], ""),
            **dict.fromkeys([".git/HEAD", "py/pyvenv.cfg", "py/bin/x", "c/conda-meta/x"], ""),
            "src/__pycache__/a.pyc": "",
        }
    )
    assert files(root) == {"src/weights.bin", "src/env/a.py"}


def test_a_folder_that_its_repository_ignores_is_sent_when_it_is_named(folder):
    root = folder({".git/HEAD": "", ".gitignore": "*\n", "scratch/a.py": ""})
    assert files(root / "scratch") == {"a.py"}


def test_only_content_and_modes_change_the_snapshot(folder):
    root = folder({"run.sh": "true"})
    first = pack(root).code
    os.utime(root / "run.sh", (1, 1))
    assert pack(root).code == first
    (root / "run.sh").chmod(0o750)
    assert pack(root).code != first
    assert members(pack(root))["run.sh"].mode == 0o750


def test_it_warns_of_what_cannot_arrive(folder):
    root = folder({"a/b": "", "c": ""})
    (root / "data").symlink_to("/data")
    (root / "a/near").symlink_to("../c")
    os.mkfifo(root / "pipe")
    assert [text.rpartition(": ")[2] for text in pack(root).warnings] == ["data", "pipe"]


def test_what_git_tracks_is_sent_unless_it_is_a_credential_or_gpujobignore_objects(folder):
    tracked = ["lab/logger.py", "logs/deep/keep", "py/main.py", "log.big", ".env", "sub/log.py"]
    ignored = ["lab/log.txt", "logs/deep/x", "logs/other/x", "py/pyvenv.cfg", "sub/log.txt"]
    rules = {".gitignore": "log*\n.*\nsub", "sub/.gitignore": "log*\n.*", ".gpujobignore": "*.big"}
    root = folder(dict.fromkeys(tracked + ignored, "") | rules)
    git(root / "sub", "init")
    git(root / "sub", "add", "-f", "log.py")
    git(root / "sub", "-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-m.")
    git(root, "init")
    git(root, "add", "-f", *tracked[:-1], "sub")
    folders = {"lab", "logs", "logs/deep", "py", "sub"}
    assert set(members(pack(root))) == {*tracked, *folders} - {"log.big", ".env"}
    assert files(root / "lab") == {"logger.py"}


def test_if_git_cannot_say_what_it_tracks_that_is_said(folder):
    root = folder({".git/HEAD": "", ".gitignore": "log*", "logger.py": ""})
    with pytest.warns(UserWarning, match="stays home even if it is tracked"):
        assert files(root) == {".gitignore"}


@pytest.mark.parametrize(
    ("asked", "more"),
    [
        ("!.git", {".git/HEAD", ".git/logs/HEAD"}),
        ("!.git/HEAD", {".git/HEAD"}),
        ("!py/", {"py/pyvenv.cfg", "py/logs/x"}),
        ("!__pycache__", {"__pycache__/a.pyc"}),
        ("!logs/1/best.pt", {"logs/1/best.pt"}),
        ("!logs/*/best.pt", {"logs/1/best.pt", "logs/2/best.pt"}),
        ("!logs/**/last.pt", {"logs/1/last.pt"}),
        ("!/logs/2/", {"logs/2/best.pt"}),
        ("!logs/**", {"logs/1/best.pt", "logs/1/last.pt", "logs/2/best.pt"}),
        ("*\n!*/\n!*.py\n!HEAD", set()),
    ],
)
@pytest.mark.filterwarnings("ignore:.*git cannot list")
def test_gpujobignore_can_ask_for_whatever_would_stay_home(folder, asked, more):
    names = ".git/HEAD .git/logs/HEAD py/pyvenv.cfg py/logs/x __pycache__/a.pyc a.py"
    names += " logs/1/best.pt logs/1/last.pt logs/2/best.pt"
    rules = {".gitignore": "logs\n.*ignore", ".gpujobignore": asked}
    assert files(folder(dict.fromkeys(names.split(), "") | rules)) == {"a.py", *more}


def test_no_pattern_is_slow_and_no_folder_too_deep(folder):
    """With backtracking, either of these patterns would outlast the test's time limit."""
    root = folder({".gitignore": f"{'*a' * 20}*b\n{'**/a/' * 20}b\n", "a" * 200: ""})
    deepest = root
    for _ in range(1100):
        (deepest := deepest / "a").mkdir()
    (deepest / "b").touch()
    (deepest / "c").touch()
    try:
        assert files(root) == {".gitignore", "a" * 200, "a/" * 1100 + "c"}
    finally:
        subprocess.run(["rm", "-r", root / "a"], check=True)  # pytest's clean-up recurses.


def test_a_large_file_is_refused_without_being_read_to_its_end(folder, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_PACKED", 100_000)
    root = folder({"noise": random.Random(0).randbytes(200_000)})
    os.truncate(root / "noise", 250 << 20)
    tracemalloc.start()
    try:
        with pytest.raises(gpujob.InvalidJob, match="packs to more than"):
            pack(root)
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


def test_a_huge_folder_is_refused_unread_with_its_largest_parts(folder):
    root = folder({"train.py": "", "runs/1/model.pt": ""})
    os.truncate(root / "runs/1/model.pt", 50 << 30)
    with pytest.raises(gpujob.InvalidJob, match=r"(?s)MiB  runs/ .*runs/1/model.pt.*--volume"):
        pack(root)


def test_the_limit_is_on_the_packed_size(folder, monkeypatch):
    assert snapshot.MAX_PACKED >= 20 << 20
    monkeypatch.setattr(snapshot, "MAX_PACKED", 100_000)
    assert pack(folder({"zeros": bytes(1_000_000)})).size == 1_000_000
    with pytest.raises(gpujob.InvalidJob, match="packs to more than"):
        pack(folder({"noise": random.Random(0).randbytes(110_000)}))


@pytest.mark.parametrize(
    ("written", "name", "message"),
    [
        ({}, "nowhere", "nowhere: No such file"),
        ({"a": ""}, "a", "Not a directory"),
        ({".gitignore": "*", "a": ""}, ".", "no file that is not ignored"),
        ({".gitignore": ".env".encode("utf-16")}, ".", ".gitignore is not UTF-8"),
        ({".gpujobignore": b"data\r.env\r"}, ".", ".gpujobignore has lines that end in CR"),
    ],
)
def test_a_folder_that_cannot_be_sent_says_why(folder, written, name, message):
    with pytest.raises(gpujob.InvalidJob, match=message):
        gpujob.job(["true"], code=folder(written) / name)
