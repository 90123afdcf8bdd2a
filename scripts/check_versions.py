"""Fails unless the wheel, the chart and its image all have the version of a release's tag.

python scripts/check_versions.py v1.2.3
"""

import argparse
import tomllib
from pathlib import Path

import yaml

REPOSITORY = Path(__file__).parents[1]


def versions() -> dict[str, str]:
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    chart = yaml.safe_load((REPOSITORY / "deploy/chart/Chart.yaml").read_text())
    values = yaml.safe_load((REPOSITORY / "deploy/chart/values.yaml").read_text())
    return {
        "pyproject.toml: version": project["version"],
        "Chart.yaml: version": chart["version"],
        "Chart.yaml: appVersion": chart["appVersion"],
        "values.yaml: the tag of image": values["image"].rpartition(":")[2],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tag")
    wanted = parser.parse_args().tag.removeprefix("v")
    wrong = {place: found for place, found in versions().items() if found != wanted}
    if wrong:
        raise SystemExit("\n".join(f"{place} is {wrong[place]}, not {wanted}" for place in wrong))
