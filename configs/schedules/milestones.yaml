# A tenth of the rate at each milestone: shares of the run, or epochs such as [30, 60, 80, 90].
schedule:
  class_path: project.callbacks.StepDecay
  init_args:
    factor: 0.1
    every_n_epochs: null
    milestones: [0.5, 0.75]
