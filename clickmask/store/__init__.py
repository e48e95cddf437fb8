"""What backends and workers share through Redis."""
