# Validate and save an exponential moving average of the weights.
trainer:
  callbacks+:
    - class_path: pytorch_lightning.callbacks.EMAWeightAveraging
      init_args:
        decay: 0.99  # it remembers about 1 / (1 - decay) steps
