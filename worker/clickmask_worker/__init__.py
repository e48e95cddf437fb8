"""The rq worker that owns the image encoder."""
