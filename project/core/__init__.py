"""What every other package stands on. Nothing here knows a task."""

PACKAGE = __name__.partition(".")[0]
PROGRAM = f"python -m {PACKAGE}"
