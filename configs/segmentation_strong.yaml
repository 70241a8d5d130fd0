# For your own masks or polygons: a light decoder on a frozen DINOv2, whose features are worked out once.
#   python -m project fit --config configs/segmentation_strong.yaml --data.root IMAGES_AND_MASKS
# It needs the transformers extra.
seed_everything: 0
model:
  class_path: project.models.Segmenter
  init_args:
    backbone: facebook/dinov2-small
    pretrained: true
    freeze: true
    layers: null  # an early block, for detail, and the last
    refine: 3
    tile: 672
    loss: weighted_mean
    dice: 1.0  # cross-entropy alone neglects small classes
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 8e-3
        weight_decay: 0.05
data:
  class_path: project.data.SegmentationData
  init_args:
    root: null  # a folder; null is the demo
    ignore_index: 255
    image_size: null  # as they are
    batch_size: 2
    cache_features: true
    cache_views: 0  # 1 adds each image's mirror image, at twice the cost
    flip: true
schedule:
  class_path: project.callbacks.Cosine
  init_args:
    warmup_epochs: 1
checkpoint:
  min_seconds: 60  # an epoch on cached features is over sooner than a checkpoint is written
trainer:
  max_epochs: 8
  check_val_every_n_epoch: 8  # scoring whole masks takes longer than an epoch
  log_every_n_steps: 20
