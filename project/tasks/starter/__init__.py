"""Plain Lightning, to copy for a task of your own. It imports nothing from the rest of the package."""
