"""The HTTP API: a thin layer over the Python API, confined to the organization of the key."""
