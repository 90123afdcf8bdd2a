"""`[tool.gpujob]`, as `run --dry-run` shows it."""

import json

import msgspec
import pytest

import gpujob
from gpujob.cli.commands.run import run
from tests.support.commands import invoke

SETTINGS = """
[tool.gpujob]
image = "trainer:1"
gpus = 8
max_retry = 2
code = "src"
plugin = ["pytorch"]
volume = ["data:/data", "old:/out"]
secret-env = "TOKEN"
env = { A = 1, B = true }
"""


@pytest.fixture
def dry_run(folder, monkeypatch):
    def ran(settings, *words):
        root = folder({"pyproject.toml": settings, "src/pyproject.toml": "[broken", "src/a": ""})
        monkeypatch.chdir(root / "src")
        monkeypatch.setenv("TOKEN", "hunter2")
        return invoke(root / "no kubeconfig", "run", "--dry-run", "-ojson", *words)

    return ran


def test_flags_win_and_those_that_repeat_add_up(dry_run):
    ran = dry_run(SETTINGS, "--gpus=1", "--env=A=2", "--volume=new:/out", "torchrun", "--gpus=3")
    spec = json.loads(ran.stdout)["spec"]
    assert (spec["image"], spec["gpus"], spec["maxRetry"]) == ("trainer:1", 1, 2)
    assert [(v["name"], v.get("value")) for v in spec["env"]] == [
        ("A", "2"),
        ("B", "true"),
        ("TOKEN", None),
    ]
    assert [volume["volumeClaimName"] for volume in spec["volumes"]] == ["data", "new"]
    assert "From ../pyproject.toml: image, max-retry, code," in ran.stderr
    assert "Would send 2 files of " in ran.stderr
    assert "hunter2" not in ran.output


def test_settings_yield_to_what_they_cannot_go_with(dry_run):
    job = gpujob.to_yaml(msgspec.to_builtins(gpujob.job(["true"], name="plain")))
    place = '[tool.gpujob]\nimage = "i"\ncontext = "big"\ndetach = true\nnodes = 2\n'
    assert dry_run(place, "--local", "true").exit_code == 0
    assert dry_run(place, "true").exit_code == 0
    assert "needs --image" in dry_run(place, "--no-settings", "true").stderr
    with open("job.yaml", "w") as file:  # noqa: PTH123
        file.write(job)
    assert "code" not in json.loads(dry_run(SETTINGS, "-f", "job.yaml").stdout)["spec"]


@pytest.mark.parametrize(
    "line",
    [
        "max-parallel = 2",
        "replace = true",
        'filename = "job.yaml"',
        'filename = "job.yaml"\nreplace = true',
    ],
)
def test_a_setting_for_other_runs_does_not_stop_this_one(dry_run, line):
    assert dry_run(f'[tool.gpujob]\nimage = "i"\n{line}\n', "true").exit_code == 0


def test_tables_and_lists_mean_what_they_look_like(dry_run):
    settings = """[tool.gpujob]
    image = "i"
    plugin = { pytorch = ["--port=1234", "--worker=worker"] }
    volume = { data = "/data" }
    setup = ["cd a", "make"]
    restart-in-place = true
    preload = []
    """
    spec = json.loads(dry_run(settings, "true").stdout)["spec"]
    assert spec["plugins"] == {"pytorch": ["--port=1234", "--worker=worker"]}
    assert spec["volumes"] == [{"volumeClaimName": "data", "mountPath": "/data"}]
    assert (spec["setup"], spec["recovery"]["preload"]) == ("cd a\nmake", [])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('command = ["a"]', "tool.gpujob.command: type the command after --"),
        (
            "replica = 2",
            "tool.gpujob.replica: `gpujob run` has no such flag; did you mean replicas?",
        ),
        ("gpus = -1", "tool.gpujob.gpus: -1 is not in the range"),
        ('image = ["a"]', "tool.gpujob.image: takes a string or a number, not a list"),
        ('local = "yes"', "tool.gpujob.local: must be true or false"),
        ('env = ["A"]', "tool.gpujob.env: 'A' is not of the form"),
        ("gpus =\xa01", "replace the no-break space"),
        ("gpus = ", "pyproject.toml: Invalid value (at line 2"),
    ],
)
def test_a_mistake_names_its_file_and_key(dry_run, line, message):
    ran = dry_run(f"[tool.gpujob]\n{line}\n", "true")
    assert ran.exit_code == 1
    assert message in ran.stderr


def test_every_flag_of_run_has_a_long_name_to_be_a_key():
    options = [option for option in run.params if option.name != "command"]
    assert all(any(flag.startswith("--") for flag in option.opts) for option in options)


def test_a_sweeps_table_keeps_each_value_as_it_was_typed(dry_run):
    settings = """[tool.gpujob]
    image = "i"
    sweep = { x = [[8, 8], "a,b", 'say "hi"', 3.10, 1e-3, "0..9", ""] }
    """
    jobs = json.loads(dry_run(settings, "echo", "{x}").stdout)["items"]
    typed = ["[8,8]", "a,b", 'say "hi"', "3.10", "1e-3", "0..9", ""]
    assert [job["spec"]["command"][1] for job in jobs] == typed


def test_a_typed_flag_turns_a_switch_off(dry_run):
    ran = dry_run(
        '[tool.gpujob]\nimage = "i"\nrestart-in-place = true', "--no-restart-in-place", "a"
    )
    assert "InPlace" not in ran.stdout
    assert ran.exit_code == 0


def test_help_is_shown_whatever_the_settings_hold(dry_run):
    assert dry_run("[tool.gpujob]\ngpus = ", "--help").exit_code == 0
