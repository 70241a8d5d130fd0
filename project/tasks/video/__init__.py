"""A label for each step of a video, or one for all of it."""
