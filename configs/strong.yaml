# For your own photos: a new head on a frozen DINOv2, whose features are worked out once.
#   python -m project fit --config configs/strong.yaml --data.root PHOTOS
# It needs the transformers extra. docs/guides/sweeps.md shows how to try other backbones.
seed_everything: 0
model:
  class_path: project.models.ImageClassifier
  init_args:
    backbone: facebook/dinov2-small
    pretrained: true
    freeze: true
    dropout: 0.5
    label_smoothing: 0.1
    calibrate: true
    zero_head: true  # a few labels cannot train random weights away
    familiarity: true  # checkpoints keep what predict --unknown true needs
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 3e-3
        weight_decay: 0.05
data:
  class_path: project.data.ImageData
  init_args:
    root: null  # a folder or a CSV file; null is the demo
    image_size: null  # the backbone's own
    batch_size: 32
    min_epoch_samples: 500  # fewer photos are repeated, so that the head gets enough steps
    val_min_per_class: 5  # with fewer labels a class, none is held out
    cache_features: true
    cache_views: 0  # augmented views to cache beside each plain one
    augment:
      class_path: project.data.Augment
schedule:
  class_path: project.callbacks.Cosine
  init_args:
    warmup_epochs: 1
checkpoint:
  every_n_epochs: 5  # an epoch on cached features is over sooner than a checkpoint is written
trainer:
  max_epochs: 20
  log_every_n_steps: 10
