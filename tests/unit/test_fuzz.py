"""Whatever comes in, what goes out is a result or an `InputError`. `make fuzz` runs these for longer."""

import copy
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from clickmask.errors import InputError
from clickmask.geometry import Size
from clickmask.labelstudio.bitmask import mask_to_data_url
from clickmask.labelstudio.config import parse_config
from clickmask.labelstudio.messages import PredictRequest, parse_message
from clickmask.labelstudio.regions import group_regions, read_regions
from clickmask.labelstudio.rle import mask_to_rle, rle_to_mask
from tests.support.pictures import disc
from tests.support.requests import CONFIG, box, brush, entry, point, predict

SMALL = Size(20, 20)
DISC = disc(10, 10, 8)
RLE = mask_to_rle(DISC, SMALL)
STROKE = {"relativePoints": [10, 10, 50, 60], "relativeStrokeWidth": 5}
DRAFT = [
    brush("brush", DISC, size=SMALL, meta={"prompts": [{"id": "a", "x": 1, "y": 1}]}),
    entry("stroke", "brushlabels", "mask", {"touches": [STROKE], "brushlabels": ["Cat"]}, SMALL),
    entry("polygon", "polygonlabels", "mask", {"points": [[1, 1], [50, 2], [30, 70]]}, SMALL),
    entry("bitmask", "bitmask", "mask", {"imageDataURL": mask_to_data_url(DISC, SMALL)}, SMALL),
]
REQUEST = predict("/data/a.png", [point(5, 5, size=SMALL), box(2, 2, 9, 9, size=SMALL)], drafts=[{"result": DRAFT}])

more = settings(max_examples=max(400, settings().max_examples))
numbers = st.integers(-(2**63), 2**64 - 1) | st.floats(allow_nan=False, allow_infinity=False)
json_values = st.recursive(
    st.none() | st.booleans() | numbers | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["x", "id", "rle", ""]), inner),
    max_leaves=6,
)


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 4)):
            yield from places(value[key], (*path, key))


def is_within(mask, size):
    return mask.is_empty or mask.window & size.window == mask.window


@more
@given(st.integers(0, len(RLE)), st.binary(max_size=40), st.integers(0, len(RLE)))
def test_damaged_rle(at, damage, removed):
    with suppress(InputError):
        assert is_within(rle_to_mask(RLE[:at] + damage + RLE[at + removed :], SMALL), SMALL)


@more
@given(st.integers(0, 2**16 - 1), st.binary(max_size=60))
def test_any_blocks_after_a_right_header(widths, blocks):
    header = ((4 * 2 * 2 << 5 | 7) << 16 | widths) << 3
    with suppress(InputError):
        assert is_within(rle_to_mask(header.to_bytes(7) + blocks, Size(2, 2)), Size(2, 2))


@more
@given(st.sampled_from(list(places(REQUEST))[1:]), json_values)
def test_a_request_with_anything_in_any_place(path, value):
    parent = content = copy.deepcopy(REQUEST)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value

    with suppress(InputError):
        request = parse_message(content, PredictRequest)
        config = parse_config(request.label_config or "")
        for task in request.tasks:
            assert all(isinstance(image.url, str) for image in config.images_of(task.data))
            drafted = [region for draft in task.drafts or () for region in read_regions(draft.result)]
            for region in drafted + group_regions((request.context and request.context.result) or ()):
                with suppress(InputError):
                    assert all(isinstance(text, str) for text in (*region.labels, *region.prompt_ids))
                    assert is_within(region.mask(SMALL) if region.has_pixels else DISC, SMALL)
                    assert region.has_pixels or not (region.prompt(SMALL).window & SMALL.window).is_empty


@more
@given(st.integers(0, len(CONFIG)), st.text(max_size=10), st.integers(0, 30))
def test_a_damaged_labeling_config(at, damage, removed):
    with suppress(InputError):
        assert (
            parse_config(CONFIG[:at] + damage + CONFIG[at + removed :]).target("image", ["Cat"]).drawing.takes_objects
        )
