# torch.compile. The first steps take a minute or more; checkpoints load without it.
runtime:
  compile: true
