from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpujob.plugins import Options
from gpujob.plugins.options import Arguments, Port, TaskName


class Sample(Options, frozen=True):
    label: str = ""
    port: Port = 80
    dry_run: bool = False
    mode: Literal["fast", "safe"] = "safe"
    also: tuple[Port, ...] = ()
    leader: TaskName = "master"


def read(*words):
    arguments = Arguments(Sample, tasks=["worker"])
    mistakes = [(*mistake.path, mistake.message) for mistake in arguments.read(words)]
    return arguments.options(), mistakes


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], Sample()),
        (["--port=81"], Sample(port=81)),
        (["-port=81"], Sample(port=81)),
        (["--port", "81"], Sample(port=81)),
        (["-port", "0x51"], Sample(port=81)),
        (["--port=1", "--port=2"], Sample(port=2)),
        (["--dry-run"], Sample(dry_run=True)),
        (["--dry-run", "--port=1"], Sample(dry_run=True, port=1)),
        (["--dry-run=T"], Sample(dry_run=True)),
        (["--dry-run", "--dry-run=0"], Sample()),
        (["--label=a=b\nc"], Sample(label="a=b\nc")),
        (["--label", "--port=1"], Sample(label="--port=1")),
        (["--label=7"], Sample(label="7")),
        (["--mode=fast"], Sample(mode="fast")),
        (["--also=1", "--also", "2"], Sample(also=(1, 2))),
        (["--leader=worker"], Sample(leader="worker")),
        (["--leader=master"], Sample()),
    ],
)
def test_arguments_follow_go_flag_syntax(words, expected):
    assert read(*words) == (expected, [])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--prot=1"], "unknown argument --prot; did you mean --port?"),
        (["--prot", "1"], "unknown argument --prot; did you mean --port?"),
        (
            ["--xyzzy"],
            "unknown argument --xyzzy; "
            "the plugin takes --label, --port, --dry-run, --mode, --also, --leader",
        ),
        (["--port"], "--port needs a value"),
        (["--port="], "--port: must be a whole number with no leading zero, not ''"),
        (["--port=http"], "--port: must be a whole number with no leading zero, not 'http'"),
        (["--port=022"], "--port: must be a whole number with no leading zero, not '022'"),
        (["--port=0"], "--port: must be at least 1, not 0"),
        (["--also=65536"], "--also: must be at most 65535, not 65536"),
        (["--dry-run=yes"], "--dry-run: must be true or false, not 'yes'"),
        (["--mode=fats"], '--mode: "fats" is not one of fast, safe; did you mean fast?'),
        (["--leader=wroker"], "--leader: the job has no task 'wroker'; did you mean worker?"),
        (["port=1"], "must be of the form --name=value"),
        (["--port 1"], "must be of the form --name=value"),
        (["--"], "must be of the form --name=value"),
        ([""], "must be of the form --name=value"),
    ],
)
def test_a_bad_argument_is_one_mistake(words, message):
    assert read(*words) == (Sample(), [(0, message)])


def test_a_bad_argument_hides_no_later_one():
    options, mistakes = read("--prot", "1", "--port=x", "--dry-run", "false", "--mode=fast")
    assert [position for position, _ in mistakes] == [0, 2, 4]
    assert options.mode == "fast"


def test_a_field_of_an_unsupported_type_is_named():
    class Odd(Options, frozen=True):
        ratio: float = 0.5

    with pytest.raises(TypeError, match="--ratio"):
        Arguments(Odd, tasks=[])


_NAMES = st.sampled_from(["--port", "-dry-run", "--also", "--mode", "--leader", "--", ""])


@given(st.lists(st.tuples(_NAMES, st.sampled_from(["", "="]), st.text()).map("".join), max_size=5))
def test_any_words_give_valid_options_and_short_mistakes(words):
    options, mistakes = read(*words)
    assert 1 <= options.port <= 65535
    assert all(0 <= position < len(words) and len(text) < 800 for position, text in mistakes)
