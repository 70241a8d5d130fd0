# DeepLabv3+ on a pretrained encoder. As it stands it learns generated shapes.
#   python -m project fit --config configs/segmentation.yaml --data.root IMAGES_AND_MASKS
seed_everything: 0
model:
  class_path: project.models.Segmenter
  init_args:
    backbone: resnet18.a1_in1k
    pretrained: true
    output_stride: 16
    loss: weighted_mean
    dice: 1.0  # cross-entropy alone neglects small classes
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 2e-3
        weight_decay: 0.05
data:
  class_path: project.data.SegmentationData
  init_args:
    root: null  # a folder; null is the demo
    ignore_index: 255
    image_size: null  # as they are
    crop_size: 192
    scale_range: [0.6, 1.3]
    flip: true
    color_jitter: 0.2
    batch_size: 4
schedule:
  class_path: project.callbacks.Cosine
  init_args:
    warmup_epochs: 1
trainer:
  max_epochs: 10
  check_val_every_n_epoch: 5
  log_every_n_steps: 10
