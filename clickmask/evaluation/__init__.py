"""Counting clicks on images whose masks are known."""
