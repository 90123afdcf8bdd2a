import re

from tests.support.commands import script


def test_it_prints_the_list_and_then_each_change(unserved):
    unserved.create(script("true", "train", gpus=2))
    listed = unserved.job("train")["metadata"]["resourceVersion"]
    with unserved.start("watch") as watch:
        watch.expect("watching")
        unserved.gpujob("scale", "train", "--replicas=3")
        changed = unserved.job("train")["metadata"]["resourceVersion"]
        unserved.gpujob("delete", "train")
        watch.expect("deleted")
    assert watch.lines[:-1] == [
        "list started",
        f"  listed   train gpus=2 v{listed}",
        "list complete, watching",
        f"  changed  train gpus=6 v{changed}",
    ]
    assert re.fullmatch(r"  deleted  train gpus=6 v\d+", watch.lines[-1])


def test_it_takes_a_selector_across_namespaces(unserved):
    unserved.create(script("true", "other"))
    unserved.create(script("true", "ours"))
    unserved.kubectl("label", "gj", "ours", f"team={unserved.namespace}")
    with unserved.start("watch", "-A", "-l", f"team={unserved.namespace}") as watch:
        watch.expect("watching")
    assert [line.split()[1] for line in watch.lines[1:-1]] == [f"{unserved.namespace}/ours"]


def test_it_takes_names_and_an_output_format(unserved):
    unserved.create(script("true", "a"))
    unserved.create(script("true", "b"))
    with unserved.start("watch", "b", "-oname") as watch:
        watch.expect("/")
    assert watch.lines == ["gpujob.gpucloud.dev/b"]
