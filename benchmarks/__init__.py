"""Scripts that measure the template. Run them as modules, from the repository's root."""
