"""A message about a manifest names the likely slip, and its advice works when followed."""

import re

import pytest

HEAD = (
    "apiVersion: gpucloud.dev/v1\nkind: GpuJob\nmetadata: {name: a}\nspec:\n  image: i\n  gpus: 0\n"
)


@pytest.mark.parametrize(
    ("field", "wrong", "right"),
    [
        ("stallTimeout", "600", '"600s"'),
        ("plugins", "[pytorch]", '{"pytorch": []}'),
        ("plugins", "pytorch", '{"pytorch": []}'),
        ("env", "{LR: 0.1}", '[{"name": "LR", "value": "0.1"}]'),
        ("env", "{name: A, value: b}", '[{"name": "A", "value": "b"}]'),
        ("command", "python t.py 'a b'", '["python", "t.py", "a b"]'),
        ("imagePullSecrets", "registry", '[{"name": "registry"}]'),
        ("nodeSelector", "[zone=a]", '{"zone": "a"}'),
    ],
)
def test_the_form_that_is_offered_is_accepted(read, refusal, field, wrong, right):
    [line] = refusal(f"{HEAD}  {field}: {wrong}")
    assert line.partition("; write ")[2] == right
    assert read(f"{HEAD}  {field}: {right}")[0].warnings == []


@pytest.mark.parametrize("line", ["image: 5", "replicas: '-1'", "queue: 1.5e30", "suspend: 'yes'"])
def test_quotes_are_advised_only_where_they_help(read, refusal, line):
    field, _, value = line.partition(": ")
    head = HEAD.replace("  image: i\n", "") if field == "image" else HEAD
    [error] = refusal(f"{head}  {line}")
    assert ("quotes" in error) == (field == "image")
    if "quotes" in error:
        read(f"{head}  {field}: '{value}'")


def test_a_containers_field_in_the_short_form_is_shown_its_place(read, refusal):
    args, memory = refusal(f"{HEAD}  args: [a]\n  memory: 1Gi")
    assert args.endswith("spec.args: unknown field; add them to the end of command")
    read(f"{HEAD}  {memory.partition('write it as ')[2].replace('...', '1Gi')}")


@pytest.mark.parametrize(
    ("template", "wrong", "right"),
    [
        ("command: %s", "[python t.py --lr 0.1]", '["python", "t.py", "--lr", "0.1"]'),
        ("command: %s", "[make && make test]", '["sh", "-c", "make && make test"]'),
        ("resources: {limits: {memory: %s}}", "16m", "16Mi"),
        ("resources: {requests: {memory: %s}}", "16", "16Mi"),
    ],
)
def test_what_is_valid_but_hardly_meant_gets_a_warning(read, template, wrong, right):
    [warning] = read(f"{HEAD}  {template % wrong}")[0].warnings
    assert f"; write {right}" in warning
    assert read(f"{HEAD}  {template % right}")[0].warnings == []


def test_a_program_in_a_folder_with_a_space_gets_no_warning(read):
    assert read(f"{HEAD}  command: [/opt/my tools/train]")[0].warnings == []


def test_a_flood_of_mistakes_is_cut_short_and_counted(refusal):
    lines = refusal(HEAD + "".join(f"  key{number}: 1\n" for number in range(500)))
    assert (len(lines), lines[-1]) == (21, "and 480 more")
    [line] = refusal(f"{HEAD}  ? {'k' * 200_000}\n  : 1")
    assert re.fullmatch(r"job.yaml:7: spec\.k{97}\.\.\.: unknown field", line)
