import pytest

from clickmask.errors import InputError
from clickmask.labelstudio.config import Shape, parse_config
from clickmask.labelstudio.config_repair import check_config
from clickmask.labelstudio.config_template import create_config
from tests.support.requests import CONFIG, IMAGE, PROMPTS, SHARED_LABELS_CONFIG, control, view

ONE_LABEL = '<BrushLabels name="only" toName="image"><Label value="Thing"/></BrushLabels>'
BIRDS = ONE_LABEL.replace("only", "birds").replace("Thing", "Bird")
DYNAMIC = ONE_LABEL.replace('toName="image"', 'toName="image" value="$options"')


def with_alias(xml):
    return xml.replace('value="Cat"', 'value="Cat" alias="c1"')


@pytest.mark.parametrize(
    ("config", "labels", "expected"),
    [
        (CONFIG, ["Dog"], ("mask", "mask", ("Dog",))),
        (SHARED_LABELS_CONFIG, ["Dog"], ("mask", "label", ("Dog",))),
        # No label is guessed, unless there is only one.
        (CONFIG, [], ("mask", "mask", ())),
        (view(IMAGE, ONE_LABEL, PROMPTS), ["Cat"], ("only", "only", ("Thing",))),
        # The control that has the label.
        (view(IMAGE, control("BrushLabels", "mask"), BIRDS), ["Bird"], ("birds", "birds", ("Bird",))),
        # A brush wins over a polygon, and a polygon over a rectangle.
        (
            view(IMAGE, control("PolygonLabels", "p"), control("BrushLabels", "b")),
            ["Cat"],
            ("b", "b", ("Cat",)),
        ),
        (view(IMAGE, PROMPTS, control("PolygonLabels", "p")), ["Cat"], ("p", "p", ("Cat",))),
        (
            view(IMAGE, PROMPTS, control("RectangleLabels", "r", extra='smart="false"')),
            ["Cat"],
            ("r", "r", ("Cat",)),
        ),
        # Labels from the task's data, and tags in lower case.
        (
            view(IMAGE, '<brushlabels name="b" toname="image" value="$labels"/>'),
            ["Any"],
            ("b", "b", ("Any",)),
        ),
        # Labels from the task's data beside fixed ones.
        (view(IMAGE, DYNAMIC), ["Tea"], ("only", "only", ("Tea",))),
        (view(IMAGE, DYNAMIC), [], ("only", "only", ())),
        (view(IMAGE, control("BrushLabels", "b", extra='value="$options"')), ["Tea"], ("b", "b", ("Tea",))),
        (
            view(IMAGE, DYNAMIC.replace("BrushLabels", "Labels"), control("Brush", "b")),
            ["Tea"],
            ("b", "only", ("Tea",)),
        ),
        # An alias on the masks alone, and on the prompts alone.
        (view(IMAGE, with_alias(control("BrushLabels", "b")), PROMPTS), ["Cat"], ("b", "b", ("c1",))),
        (view(IMAGE, control("BrushLabels", "b"), with_alias(PROMPTS)), ["c1"], ("b", "b", ("Cat",))),
    ],
)
def test_the_control_that_takes_a_result(config, labels, expected):
    target = parse_config(config).target("image", labels)
    assert (target.drawing.name, target.labeling.name, target.labels) == expected


@pytest.mark.parametrize(
    ("value", "data"),
    [
        ("$image", {"image": " /a.png\n"}),
        ("$image", {"$undefined$": "/a.png"}),
        ("$scan.pages[1]", {"scan": {"pages": ["/z.png", "/a.png"]}}),
        ("/$name", {"name": "a.png"}),
    ],
)
def test_an_images_url(value, data):
    assert parse_config(view(f'<Image name="image" value="{value}"/>')).image_url("image", 0, data) == "/a.png"


@pytest.mark.parametrize("output", [Shape.BRUSH, Shape.BITMASK, Shape.POLYGON, Shape.RECTANGLE])
def test_a_new_config_can_be_clicked(output):
    config = parse_config(create_config(["Cat"], output))
    assert check_config(config) == ["image"]
    assert config.target("image", ["Cat"]).drawing.shape is output


def test_nested_repeaters_give_each_image_its_url_and_its_control():
    inner = '<Image name="page_{{b}}_{{p}}" value="$books[{{b}}].pages[{{p}}]"/>'
    inner += control("BrushLabels", "mask_{{b}}_{{p}}", "page_{{b}}_{{p}}")
    pages = f'<Repeater on="$books[{{{{b}}}}].pages" indexFlag="{{{{p}}}}">{inner}</Repeater>'
    config = parse_config(view(f'<Repeater on="$books" indexFlag="{{{{b}}}}">{pages}</Repeater>'))
    data = {"books": [{"pages": ["/a.png"]}, {"pages": ["/b.png", "/c.png"]}]}

    images = [(image.tag, image.url) for image in config.images_of(data)]
    assert images == [("page_0_0", "/a.png"), ("page_1_0", "/b.png"), ("page_1_1", "/c.png")]
    assert config.image_url("page_1_0", 0, data) == "/b.png"
    assert config.target("page_1_0", ["Dog"]).drawing.name == "mask_1_0"


def test_a_prompt_label_that_masks_lack_is_found_before_anyone_clicks():
    with pytest.raises(InputError, match="no label 'Dog'"):
        check_config(parse_config(CONFIG.replace('value="Dog"', 'value="dog"', 1)))
