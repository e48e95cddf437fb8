"""The number of clicks (NoC) to reach an IoU. It depends on the click limit, at which a failure is counted."""

MAX_CLICKS = 20


def format_noc_name(iou_percent: int, max_clicks: int) -> str:
    """NoC@85 has the standard limit of `MAX_CLICKS`. Any other limit is part of the name, as in NoC10@85."""
    return f"NoC{'' if max_clicks == MAX_CLICKS else max_clicks}@{iou_percent}"
