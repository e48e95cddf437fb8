"""What points mean beside the boxes, masks and strokes in a draft, and when that draft may be trusted."""

import pytest

from tests.support.pictures import BODY, DISC, FIGURE, HEAD, block, union
from tests.support.prompting import TaskSession, accepted, prompt_ids
from tests.support.requests import CONFIG, box, brush, control, entry, mask_of, point, touch

pytestmark = pytest.mark.slow

BOX = box(185, 45, 275, 195)
ON_HEAD, NOT_HEAD = point(230, 75), point(230, 75, positive=False)
ON_BODY, ON_DISC = point(230, 160), point(80, 110)
HAND_EDIT = block(170, 170, 190, 185)
STROKE = block(227, 65, 233, 175)


@pytest.fixture
def click(backend, uploads):
    return TaskSession(backend, uploads)


def test_a_point_corrects_the_box_in_the_draft_without_waiting(click):
    (region,) = click([NOT_HEAD], draft=[BOX])
    assert prompt_ids(region) == [BOX["id"], NOT_HEAD["id"]]
    assert mask_of(region).iou(BODY) > 0.9
    assert not click.waited


def test_a_box_that_is_not_saved_yet_is_waited_for(click):
    click([BOX])
    (region,) = click([NOT_HEAD], saved=[[BOX, NOT_HEAD]])
    assert mask_of(region).iou(BODY) > 0.9


def test_another_labelers_box_is_never_used(click):
    click([BOX], draft=[], user="bob")
    assert prompt_ids(click([ON_BODY], saved=[[BOX], [ON_BODY]])[0]) == [ON_BODY["id"]]
    assert prompt_ids(click([ON_BODY], draft=[], user="ann")[0]) == [ON_BODY["id"]]
    assert not click.waited


@pytest.mark.parametrize(
    "draft",
    [
        [box(185, 45, 275, 195, label="Dog")],
        [box(30, 60, 130, 160)],
        [BOX, accepted(HEAD, BOX)],
        [BOX, NOT_HEAD],
    ],
    ids=["another label", "elsewhere", "accepted on the canvas", "cleared since"],
)
def test_a_box_of_another_object_is_not_used(click, draft):
    (region,) = click([ON_BODY], draft=draft)
    assert prompt_ids(region) == [ON_BODY["id"]]
    assert region["id"] != "accepted"


def test_a_negative_click_trims_the_present_pixels_and_keeps_all_else(click):
    edited = accepted(union(FIGURE, HAND_EDIT), ON_BODY, origin="prediction-changed")
    edited["meta"]["text"] = ["A note"]
    attribute = edited | {"type": "choices", "from_name": "pose", "value": {"choices": ["sitting"]}}
    region, kept = click([NOT_HEAD], draft=[accepted(FIGURE, ON_BODY)], saved=[[edited, attribute, NOT_HEAD]])

    trimmed = mask_of(region)
    assert region["id"] == kept["id"] == "accepted"
    assert trimmed.overlap(HEAD) < 0.1 * HEAD.area
    lower = block(0, 120, 320, 240)
    assert trimmed.overlap(lower) == union(FIGURE, HAND_EDIT).overlap(lower)
    assert trimmed.overlap(union(FIGURE, HAND_EDIT)) == trimmed.area
    assert (kept["value"]["choices"], region["meta"]["text"]) == (["sitting"], ["A note"])
    assert prompt_ids(region) == [ON_BODY["id"], NOT_HEAD["id"]]


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (None, "needs the labeler's current draft"),
        ([[accepted(FIGURE)], [NOT_HEAD]], "is on no mask"),
        ([[brush("dog", FIGURE, label="Dog"), NOT_HEAD]], "label 'Cat' is on a mask with the label 'Dog'"),
        ([[accepted(FIGURE, readonly=True), NOT_HEAD]], "read-only"),
        ([[accepted(FIGURE, item_index=1), NOT_HEAD]], "is on no mask"),
    ],
    ids=["no proof that it is current", "another labeler's", "another label", "read-only", "another image"],
)
def test_a_negative_click_changes_nothing_and_says_why(click, saved, cause):
    assert click([NOT_HEAD], draft=[accepted(FIGURE)], saved=saved) == []
    assert cause in click.list_failures()[0]


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        (ON_HEAD | {"from_name": "exclude"}, "cannot start with the tool 'exclude'"),
        (entry("text", "textarea", "prompt", {"text": ["a cat"]}), "prompt of type 'textarea'"),
        (entry("oval", "ellipse", "oval", {"x": 50, "y": 50}), "prompt of type 'ellipse'"),
    ],
    ids=["negative tool", "text", "ellipse"],
)
def test_the_wrong_tool_is_on_the_status_page(click, backend, prompt, cause):
    assert click([prompt]) == []
    assert cause in click.list_failures()[0]
    assert cause.replace("'", "&#39;") in backend.http.get("/").text
    assert 'clicks_total{outcome="empty"} 0.0' not in backend.metrics()


def test_a_click_inside_a_mask_reopens_it_for_the_points_that_follow(click):
    (unchanged,) = click([ON_BODY], draft=[accepted(BODY)], saved=[[accepted(BODY), ON_BODY]])
    assert (unchanged["id"], mask_of(unchanged).iou(BODY)) == ("accepted", 1)

    draft = [accepted(BODY), ON_BODY]
    (extended,) = click([ON_BODY, ON_HEAD], draft=draft)
    assert (extended["id"], mask_of(extended).overlap(BODY), click.waited) == ("accepted", BODY.area, False)
    assert mask_of(extended).iou(FIGURE) > 0.9

    (reduced,) = click([ON_BODY, ON_HEAD, point(230, 150, positive=False)], draft=draft)
    assert (reduced["id"], mask_of(reduced).iou(HEAD) > 0.9, click.waited) == ("accepted", True, False)


def test_with_auto_accept_only_the_next_touching_click_extends_a_reopened_mask(click):
    draft = [accepted(BODY)]
    click([ON_BODY], draft=[*draft, ON_BODY])
    (extended,) = click([ON_HEAD], draft=draft, saved=[[*draft, ON_HEAD]])
    assert (extended["id"], mask_of(extended).iou(FIGURE) > 0.9) == ("accepted", True)

    click([again := point(230, 150)], draft=[extended, again])
    (other,) = click([ON_DISC], draft=[extended])
    assert (other["id"] != "accepted", mask_of(other).iou(DISC) > 0.9, click.waited) == (True, True, False)


def test_the_first_click_on_a_task_reopens_a_pre_label(click):
    predictions = [{"result": [accepted(BODY)]}]
    (region,) = click([ON_BODY], predictions=predictions, saved=[[accepted(BODY), ON_BODY]])
    assert region["id"] == "accepted"


def test_brushed_and_erased_pixels_stay_through_later_edits_until_they_are_clicked(click):
    brushed, erased = block(200, 54, 260, 62), block(200, 92, 260, 100)
    region = accepted(FIGURE, ON_BODY, origin="prediction-changed")
    region["value"]["touches"] = [touch("add", 12, (200, 58), (260, 58)), touch("eraser", 12, (200, 96), (260, 96))]

    def edit(region, *points):
        (edited,) = click(list(points), draft=[region, *points])
        return edited, mask_of(edited)

    region, mask = edit(region, NOT_HEAD)
    assert (mask.overlap(brushed), mask.overlap(block(195, 68, 265, 86))) == (brushed.area, 0)
    region, mask = edit(region, point(230, 150), point(230, 77))
    assert (mask.contains(210, 77), mask.overlap(erased), mask.overlap(brushed)) == (True, 0, brushed.area)
    region, mask = edit(region, point(231, 150), point(230, 96))
    assert mask.overlap(erased) > 0.9 * erased.area


def test_a_click_for_a_new_object_during_a_trim_gets_its_own_region(click):
    trimmed, new = click([NOT_HEAD, ON_DISC], draft=[accepted(FIGURE), NOT_HEAD, ON_DISC])
    assert (trimmed["id"], prompt_ids(new)) == ("accepted", [ON_DISC["id"]])
    assert mask_of(trimmed).iou(BODY) > 0.9
    assert mask_of(new).iou(DISC) > 0.9


def test_one_click_turns_a_stroke_into_the_whole_object(click):
    (region,) = click([ON_BODY], draft=[brush("stroke", STROKE)], saved=[[brush("stroke", STROKE), ON_BODY]])
    assert (region["id"], region["origin"]) == ("stroke", "prediction")
    assert mask_of(region).iou(FIGURE) > 0.9


@pytest.mark.parametrize(
    ("under", "fields"),
    [
        (accepted(STROKE, ON_HEAD), {}),
        (brush("accepted", FIGURE), {}),
        (brush("accepted", union(FIGURE, DISC)), {}),
        (brush("accepted", STROKE), {"annotations": [{"result": [brush("accepted", STROKE)]}]}),
    ],
    ids=["from the model", "painted in full", "larger than the object", "submitted"],
)
def test_a_positive_click_leaves_the_pixels_of_a_finished_mask(click, under, fields):
    (region,) = click([ON_BODY], draft=[under, ON_BODY], **fields)
    assert (region["id"], mask_of(region).iou(mask_of(under))) == ("accepted", 1)


def test_a_painted_part_is_no_rough_stroke(click):
    painted = block(195, 125, 265, 185) | block(150, 150, 195, 153)
    (region,) = click([ON_BODY], draft=[brush("painted", painted), ON_BODY])
    assert mask_of(region).iou(painted) == 1


def test_a_point_in_a_saved_box_never_replaces_the_boxs_mask(click):
    (first,) = click([BOX])
    (second,) = click([NOT_HEAD], draft=[BOX])
    assert (second["id"] != first["id"], mask_of(second).iou(BODY) > 0.9) == (True, True)


def test_a_point_after_a_pause_in_an_edit_waits_for_the_strokes_since(click):
    click([ON_BODY], draft=[accepted(FIGURE), ON_BODY])
    click.advance_time(10)
    brushed = accepted(FIGURE | HAND_EDIT)
    (region,) = click([ON_BODY, NOT_HEAD], draft=[accepted(FIGURE), ON_BODY], saved=[[brushed, ON_BODY, NOT_HEAD]])
    assert (mask_of(region).overlap(HAND_EDIT), mask_of(region).contains(230, 75)) == (HAND_EDIT.area, False)


def test_a_mask_of_several_clicks_is_reopened_before_a_draft_holds_it(click):
    (figure,) = click([ON_BODY, ON_HEAD])
    again = point(235, 80)
    (region,) = click([again], saved=[[figure, again]])
    assert (region["id"], mask_of(region).iou(mask_of(figure))) == (figure["id"], 1)


def test_a_mask_is_reopened_before_a_draft_holds_its_new_label(click):
    (region,) = click([ON_DISC], draft=[brush("disc", DISC, label="Dog")], saved=[[brush("disc", DISC), ON_DISC]])
    assert region["id"] == "disc"


def test_a_box_around_a_pre_label_gives_no_duplicate_before_the_first_draft(click):
    assert click([BOX], predictions=[{"result": [accepted(FIGURE)]}], saved=[[accepted(FIGURE), BOX]]) == []


def test_an_ordinary_box_is_no_prompt(click):
    config = CONFIG.replace('name="box" toName="image" smart="true"', 'name="box" toName="image"')
    assert prompt_ids(click([ON_BODY], draft=[BOX, ON_BODY], config=config)[0]) == [ON_BODY["id"]]


def test_an_unreadable_region_does_not_stop_a_click(click):
    broken = brush("broken", DISC) | {"value": {"rle": [1, 2, 3], "brushlabels": ["Cat"]}}
    assert mask_of(click([ON_DISC], draft=[broken, "not a region"])[0]).iou(DISC) > 0.9


def test_a_second_point_control_is_negative(click):
    config = CONFIG.replace("</View>", control("KeyPointLabels", "exclude") + "</View>")
    (region,) = click([ON_BODY, ON_HEAD | {"from_name": "exclude"}], config=config)
    assert mask_of(region).iou(BODY) > 0.9


@pytest.mark.parametrize(
    ("earlier", "drafts"),
    [
        (ON_BODY, {"draft": [ON_BODY, accepted(BODY, ON_BODY)]}),
        (ON_BODY, {"saved": [[ON_BODY, accepted(BODY, ON_BODY), ON_DISC]]}),
        (ON_BODY, {"annotations": [{"result": [ON_BODY]}]}),
        (point(230, 160, positive=None), {}),
    ],
    ids=["accepted on the canvas", "accepted a moment ago", "submitted", "restored after a reload"],
)
def test_leftover_points_do_not_spoil_the_next_object(click, earlier, drafts):
    (region,) = click([earlier, ON_DISC], **drafts)
    assert mask_of(region).iou(DISC) > 0.9


def test_a_separate_part_can_be_added_and_a_touching_one_needs_no_draft(click):
    (region,) = click([ON_BODY, ON_DISC], saved=[[ON_BODY, ON_DISC]])
    assert mask_of(region).overlap(DISC) > 0.8 * DISC.area
    assert mask_of(region).overlap(BODY) > 0.8 * BODY.area
    click([ON_BODY, ON_HEAD])
    assert not click.waited


def test_a_pre_label_without_a_label_can_be_trimmed_under_any(click):
    unlabeled = accepted(FIGURE)
    unlabeled["value"]["brushlabels"] = []
    (region,) = click([NOT_HEAD], draft=[unlabeled, NOT_HEAD])
    assert (region["id"], mask_of(region).iou(BODY) > 0.9) == ("accepted", True)
    assert region["value"]["brushlabels"] == ["Cat"]
