# Keeps a GPU busy in a long run. The start takes minutes longer, and a resume is no longer exact to the bit.
data.cache_pixels?: true  # where the data module has that key
data.augment_on?: device
trainer:
  benchmark: true  # cuDNN times its kernels, and picks the quickest
runtime:
  compile: true
