# Boxes from a light head on a frozen DINOv2, whose features are worked out once.
#   python -m detection fit --config configs/detection.yaml --data.root VOC_OR_COCO_FOLDER
seed_everything: 0
model:
  class_path: detection.model.Detector
  init_args:
    backbone: facebook/dinov2-small
    freeze: true
    image_size: [336, 448]  # height and width; an object should cover a patch of 14 pixels or more
    dropout: 0.2
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 4e-3
        weight_decay: 0.05
data:
  class_path: detection.data.BoxData
  init_args:
    root: null  # a folder; null is the demo
    batch_size: 4
schedule:
  class_path: project.callbacks.Cosine
  init_args:
    warmup_epochs: 1
checkpoint:
  every_n_epochs: 4  # an epoch on cached features is over sooner than a checkpoint is written
trainer:
  max_epochs: 12
  check_val_every_n_epoch: 4
  log_every_n_steps: 20
