# For your own photos: a new head on a frozen, pretrained backbone, whose features are worked out once.
#   python -m project fit --config configs/finetune.yaml --data.root PHOTOS
# To train the backbone too, add: --model.freeze false --model.backbone_lr_scale 0.1
seed_everything: 0
model:
  class_path: project.models.ImageClassifier
  init_args:
    backbone: resnet18.a1_in1k
    pretrained: true
    freeze: true
    dropout: 0.2
    label_smoothing: 0.1
    familiarity: true  # checkpoints keep what predict --unknown true needs
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 1e-2
        weight_decay: 0.05
data:
  class_path: project.data.ImageData
  init_args:
    root: null  # a folder or a CSV file; null is the demo
    image_size: null  # the backbone's own
    batch_size: 32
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
