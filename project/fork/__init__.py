"""Writing a project of one's own from this checkout: a thin one over the library, or a full copy."""
