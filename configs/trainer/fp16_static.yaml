# Mixed precision in float16 with a fixed loss scale, on a GPU.
trainer:
  precision: null
  plugins+:
    - class_path: project.optim.StaticLossScale
      init_args:
        scale: 128
