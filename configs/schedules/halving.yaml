# Half the rate, every few epochs.
schedule:
  class_path: project.callbacks.StepDecay
  init_args:
    factor: 0.5
    every_n_epochs: 4
    milestones: null
