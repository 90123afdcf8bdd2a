"""A token that a program prints as it fails reaches no status and no Event."""

import json

import pytest

from gpujob.controller.masking import mask
from gpujob.kube import EVENTS, SECRETS
from gpujob.sdk.define.functions import runner
from tests.support.specs import short
from tests.support.stage import eventually

TOKEN = "hf_abcdefghijklmnop"
ONE_KEY = {"name": "T", "valueFrom": {"secretKeyRef": {"name": "tokens", "key": "HF_TOKEN"}}}
EVERY_KEY = [{"secretRef": {"name": "tokens"}}, {"secretRef": {"name": "absent", "optional": True}}]


@pytest.mark.parametrize("variables", [{"env": [ONE_KEY]}, {"envFrom": EVERY_KEY}])
async def test_the_status_names_the_key_in_place_of_its_value(stage, variables):
    data = {"HF_TOKEN": f"{TOKEN}\n", "CODE": "401", runner.REBUILD: "OSError:"}
    await stage.create(SECRETS, {"metadata": {"name": "tokens"}, "stringData": data})
    await stage.run_job(short(**variables), 1)
    log = f'Traceback (most recent call last):\n  File "t.py", line 1\nOSError: 401 for {TOKEN}\n'
    await stage.exit("job", 1, log)
    status = await stage.status(phase="Failed")
    assert status["failures"][0]["exception"] == "OSError: 401 for <HF_TOKEN>"

    async def reported():
        return "Failed" in (text := json.dumps(await stage.all(EVENTS))) and text

    assert TOKEN not in json.dumps(status) + await eventually(reported)


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"{TOKEN[5:]} was refused", "<T> was refused"),
        (f"{TOKEN} and {TOKEN}", "<T> and <T>"),
        ("abcdefghij is a word", "abcdefghij is a word"),
    ],
)
def test_a_value_is_found_even_where_the_excerpt_begins_inside_it(text, masked):
    assert mask(text, {TOKEN: "T"}) == masked
