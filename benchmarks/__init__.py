"""Times clickmask beside its alternatives. See docs/performance.md."""
