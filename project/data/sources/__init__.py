"""A file for each layout or format of a data set."""
