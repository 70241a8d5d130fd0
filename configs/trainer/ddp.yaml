# A process for each GPU of this machine; without GPUs, two on the CPU. Under torchrun, its numbers hold.
trainer:
  strategy: ddp
  devices: auto
  sync_batchnorm: false  # true pools BatchNorm's statistics over the GPUs, for small batches
