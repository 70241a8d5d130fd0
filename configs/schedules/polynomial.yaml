# The remaining share of the run, to a power. Power 1 is a straight line.
schedule:
  class_path: project.callbacks.Polynomial
  init_args:
    power: 2.0
    warmup_epochs: 1
