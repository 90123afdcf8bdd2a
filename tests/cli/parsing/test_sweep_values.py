"""What `--sweep` makes of the text that was typed."""

import json

import pytest

from tests.support.commands import invoke


@pytest.fixture
def run(tmp_path):
    flags = ("run", "--no-settings", "--dry-run", "-ojson", "--image=i", "--sweep")
    return lambda *words: invoke(tmp_path / "none", *flags, *words, "--", "echo", "{x}")


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1e-3, 3.10,007", ["1e-3", "3.10", "007"]),
        ("[8,8],[16,16]", ["[8,8]", "[16,16]"]),
        ("(0.9, 0.99),f(a,[b,c])", ["(0.9, 0.99)", "f(a,[b,c])"]),
        ('{"a":1,"b":"],\\""},{}', ['{"a":1,"b":"],\\""}', "{}"]),
        ("['a,b','c'],k=\"d,e\"", ["['a,b','c']", 'k="d,e"']),
        ('"a,b", \' c \',"","""q""","0..9",":)"', ["a,b", " c ", "", '"q"', "0..9", ":)"]),
        ("it's,Bob's,a=b", ["it's", "Bob's", "a=b"]),
        ("../a,../../b,1-2,12:30", ["../a", "../../b", "1-2", "12:30"]),
        ("0..9", list("0123456789")),
        ("{1..3},7", ["1", "2", "3", "7"]),
        ("08..10,1..-1,0..10..5", ["08", "09", "10", "1", "0", "-1", "0", "5", "10"]),
    ],
)
def test_each_value_is_run_as_it_was_typed(run, text, values):
    jobs = json.loads(run(f"x={text}").stdout)["items"]
    assert [job["spec"]["command"][1] for job in jobs] == values


@pytest.mark.parametrize(
    "text",
    [
        *("0.1..0.5", "1e-4..1e-2", "0...9", "1,2,...,9", "a..e", "0..9..0", "0..<9"),
        *("0-9", "0:9", "1 2 3", "1;2", "{a,b}", "range(0,10)", "choice(a,b)"),
    ],
)
def test_another_tools_range_is_not_taken_for_one_value(run, text):
    ran = run(f"x={text}")
    assert ran.exit_code == 2
    assert "may be meant as several values" in ran.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["x=[8,8],[16"], "lacks a closing ]"),
        (["x=8],[16]"], "has a ] with no partner"),
        (['x="a,b'], 'has a " with no partner'),
        (["x='a,b"], "has a ' with no partner"),
        (["x=a\\,b"], "to keep a comma"),
        (["x=1,,2"], "has an empty value"),
        (["x=0..99999999999999"], "more than 10,000 values"),
        (["x=1", "--sweep", "x=2"], "give each name once"),
        (["x=1", "x=2"], "The command would begin with x=2"),  # The shell has expanded x={1,2}.
        (["x=1", "2"], "The command would begin with 2"),
    ],
)
def test_a_mistake_is_named(run, words, message):
    ran = run(*words)
    assert ran.exit_code == 2
    assert message in ran.stderr
