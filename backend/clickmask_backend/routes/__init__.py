"""The routes beside those that Label Studio calls."""
