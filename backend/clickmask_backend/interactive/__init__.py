"""Answers a click or a box, given what else is in the labeler's editor."""
