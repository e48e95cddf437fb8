import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickmask.errors import InputError
from clickmask.labelstudio.config import Shape, parse_config
from clickmask.labelstudio.config_repair import check_config, diff_configs, repair_config
from clickmask.labelstudio.config_template import create_config
from clickmask.labelstudio.instructions import INSTRUCTIONS, is_replaceable
from tests.support.released import RELEASED_CONFIG, RELEASED_INSTRUCTIONS
from tests.support.requests import CONFIG, IMAGE, PROMPTS, control, view

LANDMARKS = '<KeyPointLabels name="pose" toName="image"><Label value="Nose"/></KeyPointLabels>'
COLLARS = '<RectangleLabels name="tags" toName="image"><Label value="Collar"/></RectangleLabels>'


def list_smart_tools(xml, shape):
    return [it.name for it in parse_config(xml).controls.values() if it.is_smart and it.shape is shape]


def test_a_released_config_becomes_a_new_one():
    assert diff_configs(repair_config(RELEASED_CONFIG), create_config(["Cat", "Dog"])) == ""


def test_a_second_point_tool_that_annotations_use_is_disabled_and_kept():
    repaired = repair_config(RELEASED_CONFIG, used_controls={"exclude"})
    assert "exclude" in parse_config(repaired).controls
    assert list_smart_tools(repaired, Shape.KEYPOINT) == ["point"]


def test_a_projects_own_negative_tool_moves_before_the_positive_one():
    repaired = repair_config(CONFIG.replace("</View>", control("KeyPointLabels", "negative") + "</View>"))
    assert list_smart_tools(repaired, Shape.KEYPOINT) == ["negative", "point"]


@pytest.mark.parametrize("masks", [control("BrushLabels", "mask"), LANDMARKS.replace("KeyPoint", "Brush")])
def test_ordinary_landmarks_and_boxes_are_not_prompts(masks):
    masks = masks.replace("pose", "mask").replace("Nose", "Thing")
    repaired = repair_config(view(IMAGE, masks, PROMPTS, LANDMARKS, COLLARS))
    assert check_config(parse_config(repaired)) == ["image"]
    assert list_smart_tools(repaired, Shape.KEYPOINT) + list_smart_tools(repaired, Shape.RECTANGLE) == ["point", "box"]


def test_added_controls_name_the_projects_image_and_keep_its_comments():
    original = view(
        "<!-- Mind the tail -->", '<Image name="photo" value="$a"/>', control("PolygonLabels", "point", "photo")
    )
    config = parse_config(repaired := repair_config(original))
    assert [it.name for it in config.list_prompt_controls("photo")] == ["point_2", "box"]
    assert config.target("photo", ["Dog"]).drawing.name == "point"
    assert config.controls["prompt_label"].labels == ("Cat", "Dog")
    assert ("Mind the tail" in repaired, "KeyPointLabels" in repaired) == (True, False)


@given(
    st.sampled_from(["BrushLabels", "PolygonLabels", "BitmaskLabels", "RectangleLabels", "Brush", "Polygon"]),
    st.permutations([control("Labels", "label"), LANDMARKS, COLLARS, PROMPTS, control("KeyPoint", "exclude")]),
    st.integers(0, 5),
)
def test_a_repair_keeps_every_control_and_label_and_is_needed_once(output, others, other_count):
    original = view(IMAGE, control(output, "mask"), *others[:other_count])
    repaired = repair_config(original)
    assert repair_config(repaired) == repaired
    assert check_config(config := parse_config(repaired)) == ["image"]
    for name, before in parse_config(original).controls.items():
        assert (config.controls[name].type, config.controls[name].labels) == (before.type, before.labels)


@pytest.mark.parametrize(
    ("others", "has_prompt_labels", "has_validator"),
    [
        (control("RectangleLabels", "boxes"), True, True),
        (control("RectangleLabels", "boxes").replace("Dog", "Collar"), True, True),
        (control("KeyPoint", "landmark"), True, False),
        (control("Labels", "label") + control("Polygon", "outline"), False, False),
        (COLLARS.replace("RectangleLabels", "Labels") + control("Ellipse", "oval"), True, False),
    ],
    ids=["boxes", "boxes with another label", "unlabeled landmarks", "shared labels", "unrelated labels"],
)
def test_ordinary_controls_get_prompt_tools_beside_them_and_stay_submittable(others, has_prompt_labels, has_validator):
    config = parse_config(repaired := repair_config(view(IMAGE, control("BrushLabels", "mask"), others)))
    assert [control.name for control in config.list_prompt_controls("image")] == ["point", "box"]
    assert [it.name for it in config.controls.values() if it.labels_only_prompts] == [
        "prompt_label"
    ] * has_prompt_labels
    assert ("label_required" in repaired) == has_validator


def test_a_repeater_around_the_controls_alone_is_refused():
    controls = f'<Repeater on="$parts">{control("BrushLabels", "mask_{{idx}}")}</Repeater>'
    with pytest.raises(InputError, match="Move the Image into the Repeater"):
        check_config(parse_config(view(IMAGE, controls)))


def test_only_unedited_instructions_are_replaced():
    texts = [None, " ", INSTRUCTIONS, RELEASED_INSTRUCTIONS, RELEASED_INSTRUCTIONS + "Cats only.", "Cats only."]
    assert list(map(is_replaceable, texts)) == [True] * 4 + [False] * 2
