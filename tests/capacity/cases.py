"""Jobs and clusters that are small enough to try every packing of."""

from hypothesis import strategies as st

from gpujob.capacity import Taint
from tests.sdk.insight.scenes import node
from tests.support.specs import task

PODS = [
    {},
    {},
    {"nodeSelector": {"pool": "a"}},
    {"tolerations": [{"key": "team", "operator": "Exists"}]},
    {"overhead": {"cpu": "2"}},
]
NODES = [
    {},
    {"labels": {"pool": "a"}},
    {"labels": {"pool": "a"}, "cpu": 3},
    {"taints": (Taint("team", "NoSchedule"),)},
    {"cordoned": True},
]


@st.composite
def specs(draw, pods=PODS):
    tasks = []
    sizes = draw(st.lists(st.integers(1, 3), min_size=1, max_size=3).filter(lambda s: sum(s) <= 5))
    for name, replicas in zip("abc", sizes, strict=False):
        gang = {"schedulingPolicy": {"gang": {"minCount": 1}}}
        options = [{}, {}, {"minAvailable": 1}, {"scheduling": gang}]
        options += [{"dependsOn": {"name": ["a"]}}] if tasks else []
        fields = draw(st.sampled_from(options))
        gpus, pod = draw(st.integers(0, 3)), draw(st.sampled_from(pods))
        tasks.append(task(name, replicas, gpus=gpus, pod=pod, **fields))
    return {"tasks": tasks, "minAvailable": draw(st.none() | st.integers(1, sum(sizes)))}


def clusters():
    each = st.tuples(st.sampled_from([4, 2, 3, 6, 0]), st.sampled_from(NODES))
    return st.lists(each, min_size=1, max_size=3).map(
        lambda drawn: [node(f"node-{n}", gpus, **rest) for n, (gpus, rest) in enumerate(drawn)]
    )
