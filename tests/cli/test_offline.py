import json
import os
import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner

from gpujob.cli import main
from gpujob.cli.printing.output import print_objects
from tests.files.samples import CONFIG_MAP, DOCUMENT, JOB, VOLCANO_JOB, named


def gpujob(*args, stdin):
    return CliRunner().invoke(main, [*args, "-f", "-"], input=stdin, catch_exceptions=False)


def test_validate_names_each_job_of_each_file(tmp_path):
    (tmp_path / "a.yaml").write_text(named("a"), encoding="utf-8")
    result = gpujob("validate", "-f", str(tmp_path), stdin=VOLCANO_JOB)
    assert (result.exit_code, result.stdout) == (0, "a is valid\ntrain is valid\n")


@pytest.mark.parametrize("command", ["validate", "render", "convert"])
def test_one_mistake_means_no_output(command):
    result = gpujob(command, stdin=f"{named('a')}---\n{JOB}  replica: 2\n")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "<stdin>:24: spec.replica: unknown field; did you mean replicas?" in result.stderr


def test_render_prints_the_same_objects_in_every_format():
    objects = list(yaml.safe_load_all(gpujob("render", stdin=VOLCANO_JOB).stdout))
    as_json = json.loads(gpujob("render", "-o", "json", stdin=VOLCANO_JOB).stdout)
    assert as_json == {"apiVersion": "v1", "kind": "List", "items": objects}
    names = gpujob("render", "-o", "name", stdin=VOLCANO_JOB).stdout.split()
    assert len(names) == len(objects)
    assert "service/train" in names
    assert names[-2:] == ["pod/train-worker-0", "pod/train-worker-1"]


def test_one_object_in_json_is_no_list():
    assert json.loads(gpujob("render", "-o", "json", stdin=JOB).stdout)["kind"] == "Pod"


def test_no_object_in_json_is_an_empty_list():
    result = gpujob("render", "-o", "json", stdin=JOB + "  replicas: 0\n")
    assert json.loads(result.stdout)["items"] == []


@pytest.mark.parametrize("args", [("render", "-n", "team"), ("-n", "team", "render")])
def test_render_honours_the_namespace(args):
    assert yaml.safe_load(gpujob(*args, stdin=JOB).stdout)["metadata"]["namespace"] == "team"
    clash = gpujob(*args, stdin=named("a\n  namespace: other"))
    assert clash.exit_code == 1
    assert "a is in the namespace other, but -n says team" in clash.stderr


def test_render_stands_in_for_a_generated_name():
    result = gpujob("render", "-o", "name", stdin=JOB.replace("name: train", "generateName: a-"))
    assert result.stdout == "pod/a-xxxxx\n"


def test_the_api_server_accepts_what_render_prints(control_plane, namespace):
    rendered = gpujob("render", "-n", namespace, stdin=VOLCANO_JOB).stdout
    created = control_plane.kubectl("create", "--dry-run=server", "-oname", "-f-", stdin=rendered)
    assert created.stdout == gpujob("render", "-o", "name", stdin=VOLCANO_JOB).stdout


def test_convert_keeps_warnings_out_of_its_output_and_is_idempotent():
    result = gpujob("convert", stdin=f"{VOLCANO_JOB}  runningEstimate: 1h\n---\n{CONFIG_MAP}")
    job, other = yaml.safe_load_all(result.stdout)
    assert (job["kind"], other) == ("GpuJob", yaml.safe_load(CONFIG_MAP))
    assert [line.split(": ")[:2] for line in result.stderr.splitlines()] == [
        ["Warning", "<stdin>:16"],
    ]
    again = gpujob("convert", stdin=result.stdout)
    assert (again.stdout, again.stderr) == (result.stdout, "")


def test_convert_passes_a_gpujob_through():
    assert yaml.safe_load(gpujob("convert", stdin=JOB).stdout) == DOCUMENT


@pytest.mark.parametrize("output", ["yaml", "json", "name"])
def test_objects_are_printed_before_the_last_is_made(output, capsys):
    def objects():
        yield from [DOCUMENT, DOCUMENT]
        assert "train" in capsys.readouterr().out

    print_objects(objects(), output)


def test_output_is_utf8_in_any_locale():
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = subprocess.check_output(
        [sys.executable, "-m", "gpujob", "install", "--dry-run", "-f", "-"],
        input="env: [{name: TEAM, value: 訓練}]".encode(),
        env=os.environ | ascii_only,
    )
    assert "訓練".encode() in printed
