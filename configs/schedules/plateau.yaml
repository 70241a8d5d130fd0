# Cut the rate when validation stops improving, and stop when that does not help.
schedule:
  class_path: project.callbacks.Plateau
  init_args:
    monitor: val/loss
    patience: 3
    factor: 0.1
    floor: 1e-6
    stop_patience: 10
