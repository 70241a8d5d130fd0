# Half a cosine, after a linear warm-up.
schedule:
  class_path: project.callbacks.Cosine
  init_args:
    warmup_epochs: 1
    floor: 0.0
