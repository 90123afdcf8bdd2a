import re

import msgspec
import pytest

from gpujob import workloadbuilder as wb

BLOCKS = (
    wb.SchedulingPolicy,
    wb.CompositeSchedulingPolicy,
    wb.SchedulingConstraints,
    wb.DisruptionMode,
    wb.ResourceClaim,
)
_, SCHEMAS = msgspec.json.schema_components(BLOCKS)


@pytest.mark.parametrize(
    ("block", "text"),
    [
        (wb.SchedulingPolicy, b'{"gang":{}}'),
        (wb.SchedulingPolicy, b'{"basic":{},"gang":{"minCount":-1}}'),
        (wb.CompositeSchedulingPolicy, b'{"gang":{"minGroupCount":0}}'),
        (wb.SchedulingConstraints, b'{"topology":[{"key":""},{"key":"a b"}]}'),
        (wb.DisruptionMode, b'{"all":{}}'),
        (wb.ResourceClaim, b'{"name":"GPU","resourceClaimTemplateName":"_"}'),
    ],
)
def test_blocks_round_trip_even_when_invalid(block, text):
    assert msgspec.json.encode(msgspec.json.decode(text, type=block)) == text


def test_every_field_is_described():
    fields = [field for schema in SCHEMAS.values() for field in schema["properties"].values()]
    assert fields
    assert all(field["description"] for field in fields)


def test_limits_reach_the_schema():
    assert SCHEMAS["GangPolicy"]["properties"]["minCount"]["minimum"] == 1
    assert SCHEMAS["SchedulingConstraints"]["properties"]["topology"]["maxItems"] == 1
    assert SCHEMAS["ResourceClaim"]["properties"]["name"]["maxLength"] == 63


@pytest.mark.parametrize(
    ("key", "valid"),
    [("a", True), ("x.io/A_b", True), ("a" * 63, True), ("a" * 64, False), ("X.io/a", False)],
)
def test_the_schema_has_the_pattern_of_a_label_key(key, valid):
    pattern = SCHEMAS["TopologyConstraint"]["properties"]["key"]["pattern"]
    assert bool(re.search(pattern, key)) is valid
