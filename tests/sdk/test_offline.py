"""What the commands without a cluster do, from Python."""

import pytest
import yaml

import gpujob
from tests.files.samples import VOLCANO_JOB


def test_validate_returns_the_warnings_that_convert_issues(tmp_path):
    (tmp_path / "job.yaml").write_text(f"{VOLCANO_JOB}  runningEstimate: 1h\n")
    [checked] = gpujob.validate(tmp_path)
    with pytest.warns(UserWarning, match="runningEstimate") as caught:
        [document] = gpujob.convert_files(tmp_path)
    assert [str(warning.message) for warning in caught] == checked.warnings
    assert (document["kind"], document["metadata"]["name"]) == ("GpuJob", checked.job.name)
    assert yaml.safe_load(gpujob.to_yaml(document)) == document


def test_render_asks_for_the_gpus_by_the_name_given():
    job = gpujob.job(["true"], gpus=2, gpu_resource="amd.com/gpu")
    [pod] = gpujob.render(job, namespace="team")
    assert (pod["metadata"]["namespace"], pod["metadata"]["name"]) == ("team", "true-xxxxx")
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"amd.com/gpu": "2"}


def test_render_refuses_an_unknown_scheduler():
    with pytest.raises(ValueError, match=r"'vulcano', which is not one of auto, .*volcano"):
        gpujob.render(gpujob.job(["true"]), gang="vulcano")


def test_later_values_of_an_installation_override_earlier_ones():
    home, *_, deployment = gpujob.render_install({"replicas": 3}, {"replicas": 1})
    assert (home["metadata"]["name"], deployment["spec"]["replicas"]) == ("gpujob-system", 1)
    with pytest.raises(gpujob.InvalidValues, match="replicas"):
        gpujob.render_install({"replicas": -1})
