import re

import pytest

from tests.support.commands import User, script
from tests.support.stage import install_crd


@pytest.fixture
def user(control_plane, tmp_path):
    install_crd(control_plane)
    with User(control_plane, tmp_path) as user:
        yield user


def test_it_prints_the_list_and_then_each_change(user):
    user.create(script("true", "train", gpus=2))
    listed = user.job("train")["metadata"]["resourceVersion"]
    with user.start("watch") as watch:
        watch.expect("watching")
        user.gpujob("scale", "train", "--replicas=3")
        changed = user.job("train")["metadata"]["resourceVersion"]
        user.gpujob("delete", "train")
        watch.expect("deleted")
    assert watch.lines[:-1] == [
        "list started",
        f"  listed   train gpus=2 v{listed}",
        "list complete, watching",
        f"  changed  train gpus=6 v{changed}",
    ]
    assert re.fullmatch(r"  deleted  train gpus=6 v\d+", watch.lines[-1])


def test_it_takes_a_selector_across_namespaces(user):
    user.create(script("true", "other"))
    user.create(script("true", "ours"))
    user.kubectl("label", "gj", "ours", f"team={user.namespace}")
    with user.start("watch", "-A", "-l", f"team={user.namespace}") as watch:
        watch.expect("watching")
    assert [line.split()[1] for line in watch.lines[1:-1]] == [f"{user.namespace}/ours"]


def test_it_takes_names_and_an_output_format(user):
    user.create(script("true", "a"))
    user.create(script("true", "b"))
    with user.start("watch", "b", "-oname") as watch:
        watch.expect("/")
    assert watch.lines == ["gpujob.gpucloud.dev/b"]
