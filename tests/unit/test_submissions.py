import json

import pytest

from clickmask.labelstudio.client import LabelStudio
from clickmask.labelstudio.config import Shape, parse_config
from clickmask.labelstudio.config_template import create_config
from clickmask.labelstudio.messages import Drawing
from clickmask.labelstudio.regions import read_regions
from clickmask_backend.submissions import find_defects, remove_prompt_labels
from tests.support.deployment import settings_of
from tests.support.pictures import DISC
from tests.support.prompting import accepted
from tests.support.requests import box, brush, entry, point

CONFIG = parse_config(create_config(["Cat", "Dog"]))
POLYGON_CONFIG = parse_config(create_config(["Cat", "Dog"], Shape.POLYGON))
POINTS = {"points": [[1, 1], [9, 1], [9, 9]]}
POLYGON = entry("a", "polygonlabels", "mask", POINTS | {"polygonlabels": ["Dog"]})
PROMPT_LABEL = entry("a", "labels", "label", POINTS | {"labels": ["Cat"]})


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ([accepted(DISC, point(1, 1))], set()),
        ([point(1, 1)], {"unaccepted_prompt"}),
        ([box(1, 1, 9, 9)], {"unaccepted_prompt"}),
        ([point(1, 1), accepted(DISC, point(1, 1))], {"leftover_prompt"}),
        ([point(1, 1, positive=None, from_name="landmark"), box(1, 1, 9, 9, from_name="collar")], set()),
        ([brush("a", DISC) | {"type": "brush"}], {"unlabeled_mask"}),
    ],
)
def test_defects_of_an_annotation(result, expected):
    assert find_defects(read_regions(result), CONFIG) == expected


@pytest.mark.parametrize(
    ("config", "stored", "expected"),
    [
        (POLYGON_CONFIG, [POLYGON, PROMPT_LABEL, {"type": "relation"}], [[POLYGON, {"type": "relation"}]]),
        (POLYGON_CONFIG, [POLYGON | {"value": POINTS}, PROMPT_LABEL], []),
        (POLYGON_CONFIG, [POLYGON], []),
        (CONFIG, [POLYGON, PROMPT_LABEL], []),
    ],
    ids=["redundant", "the only label", "already removed", "a control that also labels regions"],
)
def test_only_a_redundant_prompt_label_is_removed_from_the_stored_annotation(site, config, stored, expected):
    site.serve("/api/annotations/5/", lambda _: (200, {"result": stored}, {}))
    label_studio = LabelStudio(settings_of(LABEL_STUDIO_URL=site.url, LABEL_STUDIO_API_KEY="token"))
    remove_prompt_labels(label_studio, Drawing(id=5, result=[POLYGON, PROMPT_LABEL]), config)
    assert [json.loads(it.body)["result"] for it in site.requests if it.command == "PATCH"] == expected
