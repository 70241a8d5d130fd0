# Layer-wise adaptive rate control, around the config's optimizer.
trainer:
  callbacks+:
    - class_path: project.optim.LARC
      init_args:
        mode: clip
