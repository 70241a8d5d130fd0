# The optimizer's own rate, throughout.
schedule: null
