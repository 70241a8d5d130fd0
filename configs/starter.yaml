# A plain LightningModule with its LightningDataModule, to copy. As it stands it learns handwritten digits.
seed_everything: 0
model:
  class_path: project.tasks.starter.model.StarterModel
  init_args:
    width: 128
    lr: 1e-2
data:
  class_path: project.tasks.starter.data.StarterData
  init_args:
    batch_size: 32
schedule:
  class_path: project.callbacks.Cosine
trainer:
  max_epochs: 10
  log_every_n_steps: 10
