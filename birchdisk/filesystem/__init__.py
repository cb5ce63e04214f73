"""Local paths and object storage behind the same few calls."""
