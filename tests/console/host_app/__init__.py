"""A host project's app, which the `host_models` fixture installs."""
