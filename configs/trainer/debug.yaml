# A few batches in one process, where a debugger can stop, with the source of any NaN traced.
data.num_workers?: 0  # where the data module has that key
trainer:
  devices: 1
  strategy: auto
  max_epochs: 2
  limit_train_batches: 3
  limit_val_batches: 2
  log_every_n_steps: 1
  detect_anomaly: true
