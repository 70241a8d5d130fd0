# Mixed precision in bfloat16. Training on a GPU that supports it uses this by default.
trainer:
  precision: bf16-mixed
