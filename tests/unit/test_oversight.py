import json
import logging

import pytest

from clickmask import logs
from clickmask.labelstudio.regions import read_regions
from clickmask.settings import load_settings
from clickmask.store.effort import Day, add_annotation, read_effort
from clickmask.store.meters import Meters
from clickmask.store.status import Failure, StatusBoard
from tests.support.pictures import DISC
from tests.support.requests import brush, point


@pytest.mark.parametrize("formatter", [logs._Json(), logs._Text()], ids=["json", "text"])
def test_secrets_leave_no_trace_in_a_log_even_in_a_traceback(formatter, monkeypatch):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", "the-api-key")
    load_settings()
    error = OSError("the-api-key at redis://:hunter2@host/0 for 'https://s3.test/a.png?X-Amz-Signature=abc123'")
    line = formatter.format(logging.makeLogRecord({"msg": "%s", "args": (error,), "exc_info": (OSError, error, None)}))
    assert not any(secret in line for secret in ("the-api-key", "hunter2", "abc123"))
    assert line.count("https://s3.test/a.png") == 2


def test_a_users_text_cannot_forge_a_line_of_the_log():
    line = logs._Json().format(logging.makeLogRecord({"msg": 'a\n{"level": "ERROR"}', "task": 7}))
    assert "\n" not in line
    assert json.loads(line)["task"] == 7


def test_meters_add_up_across_processes_and_outlast_an_absent_redis(private_redis, redis):
    one, other = Meters(redis), Meters(redis)
    one.time("click_seconds", 0.04)
    one.read()
    redis.config_set("maxmemory", 1)
    other.time("click_seconds", 2)
    assert other.read().buckets("click_seconds")[-1] == 1
    redis.config_set("maxmemory", 0)
    readings = other.read()
    assert [readings.bound_of("click_seconds", share) for share in (0.5, 0.95)] == [0.05, 2.5]
    assert readings.seconds("click_seconds") == pytest.approx(2.04)


def test_a_repeated_failure_does_not_push_out_the_others(redis):
    board = StatusBoard(redis)
    for cause in ["rare", *["common"] * 30]:
        board.report(Failure(project="1.1", cause=cause))
    assert ([it.cause for it in board.failures()], board.failure_count()) == (["common", "rare"], 31)


def test_effort_counts_each_mask_once(tmp_path):
    clicked = {"model_version": "m", "prompts": [{"id": "a"}, {"id": "b"}, {"id": "c"}]}
    result = [
        *(brush(island, DISC, origin="prediction", meta=clicked) for island in ("one", "two")),
        *(brush(name, DISC, origin="prediction", meta={"model_version": "m", "prompts": []}) for name in "xy"),
        brush("by hand", DISC),
        brush("lazy", DISC, from_name="rough"),
        point(1, 1),
    ]
    for _ in range(2):
        add_annotation(tmp_path, "Pets", read_regions(result))
    assert read_effort(tmp_path).total == Day(masks=6, clicks=6, by_hand=2)
