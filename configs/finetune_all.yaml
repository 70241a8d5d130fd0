# For your own photos: first a new head, and then the whole net, with a rate that falls by layer.
#   python -m project fit --config configs/finetune_all.yaml --data.root PHOTOS
# No features can be cached, so this takes many times as long as configs/finetune.yaml.
seed_everything: 0
model:
  class_path: project.models.ImageClassifier
  init_args:
    backbone: resnet18.a1_in1k
    pretrained: true
    freeze: true
    unfreeze_at_epoch: 3  # the gradients of an untrained head would spoil the backbone
    backbone_lr_scale: 0.3  # for its last layer; a vision transformer needs far less, such as 0.01
    layer_decay: 0.8  # each earlier layer gets this share of the next one's rate
    dropout: 0.2
    label_smoothing: 0.1
    calibrate: true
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
    augment:
      class_path: project.data.Augment
schedule:
  class_path: project.callbacks.Cosine
  init_args:
    warmup_epochs: 1
trainer:
  max_epochs: 12
  log_every_n_steps: 10
