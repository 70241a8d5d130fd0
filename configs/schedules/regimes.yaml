# A table. It sets the rate and the weight decay; the optimizer's own are not used.
schedule:
  class_path: project.callbacks.Regimes
  init_args:
    rows:  # first epoch, last epoch, rate, weight decay
      - [1, 8, 3e-3, 5e-3]
      - [9, 15, 3e-4, 5e-4]
      - [16, open, 3e-5, 0]
    reset_optimizer: true
