"""What a forker edits: a folder for each task. No task imports another."""
