# Record steps 10 to 14 as a Chrome trace in the run's folder, then stop.
trainer:
  max_steps: 15
  callbacks+:
    - class_path: project.callbacks.Profile
      init_args:
        first_step: 10
        steps: 5
