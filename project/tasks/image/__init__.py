"""A class, tags or numbers for each image."""
