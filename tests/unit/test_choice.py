import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickmask.geometry import Window
from clickmask.models.family import Family
from clickmask.models.sketch import samples_of
from clickmask.prompts import Point
from clickmask.segmentation.choice import choose_first, choose_later
from clickmask.segmentation.predictor import Candidates
from clickmask.segmentation.view import View

VIEW, CLICK = View(Window(0, 0, 256, 256), Family.SAM2), Point(100.5, 100.5)
NOTHING = np.full((256, 256), -5, np.float32)


def logits_of_disc(radius, offset=0):
    return radius - VIEW.squared_distances(Point(CLICK.x + offset, CLICK.y)) ** 0.5


def candidates_of(scores, logits, asked):
    return Candidates(
        np.array(scores, np.float32), samples_of(np.array(logits)), lambda index: asked.add(index) or logits[index]
    )


def test_a_central_click_outweighs_the_score_and_neither_large_nor_hopeless_candidates_are_drawn():
    logits, asked = [NOTHING, logits_of_disc(40, 35), logits_of_disc(20), logits_of_disc(5)], set()
    assert choose_first(candidates_of([1, 0.9, 0.7, 0.6], logits, asked), VIEW, CLICK) == 2
    assert not asked


def test_a_pinhole_beside_the_click_does_not_count_against_an_object():
    pierced = logits_of_disc(40)
    pierced[100, 101] = -1
    logits = [NOTHING, pierced, logits_of_disc(20), NOTHING]
    assert choose_first(candidates_of([0, 0.9, 0.8, 0], logits, set()), VIEW, CLICK) == 1


@pytest.mark.parametrize("body", [NOTHING, logits_of_disc(20, 80)])
def test_a_wire_between_the_samples_is_chosen(body):
    wire = body.copy()
    wire[100, 20:180] = 5
    logits = [NOTHING, logits_of_disc(40, 38), wire, NOTHING]
    assert choose_first(candidates_of([0, 0.6, 0.9, 0], logits, set()), VIEW, CLICK) == 2


@given(st.integers(1, 2000), st.integers(1, 2000), st.sampled_from(Family))
def test_a_click_in_the_last_pixel_of_any_image_finds_its_object(width, height, family):
    view, corner = View(Window(0, 0, width, height), family), Point(width - 0.5, height - 0.5)
    rows, columns = np.indices((256, 256))
    is_near = (rows >= view.cells.height // 2) & (columns >= view.cells.width // 2)
    logits = [NOTHING, NOTHING, np.where(is_near, 5, NOTHING), NOTHING]
    assert choose_first(candidates_of([0, 0.9, 0.5, 0.9], logits, set()), view, corner) == 2


def test_a_click_that_is_already_right_draws_only_the_first_candidate_to_obey_it():
    logits, asked = [logits_of_disc(9, 20), logits_of_disc(30), logits_of_disc(20), logits_of_disc(5)], set()
    assert choose_later(candidates_of([0.75, 0.9, 0.8, 0.7], logits, asked), VIEW, [CLICK], logits_of_disc(25)) == 1
    assert asked == {0, 1}


@given(st.permutations([0.1, 0.5, 0.9]))
def test_faint_readings_beside_the_whole_view_are_no_object(scores):
    whole, faint = np.ones((256, 256), np.float32), logits_of_disc(2)
    assert choose_first(candidates_of([0, *scores], [NOTHING, whole, faint, faint], set()), VIEW, CLICK) is None
    assert choose_first(candidates_of([0, *scores], [NOTHING, faint, faint, faint], set()), VIEW, CLICK) is not None


def test_a_model_that_has_diverged_still_gets_an_answer():
    lost = candidates_of([np.nan] * 4, np.full((4, 256, 256), np.nan, np.float32), set())
    assert (choose_first(lost, VIEW, CLICK), choose_later(lost, VIEW, [CLICK], logits_of_disc(9, 20))) == (None, 0)
