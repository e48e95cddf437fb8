"""Label Studio's formats and API."""
