# Mixed precision in float16 with a dynamic loss scale, for GPUs that lack bfloat16.
trainer:
  precision: 16-mixed
