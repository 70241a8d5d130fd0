# A small convolutional net, trained from scratch. As it stands it learns handwritten digits.
# For photos, start from finetune.yaml.
seed_everything: 0
model:
  class_path: project.models.ImageClassifier
  init_args:
    backbone:
      class_path: project.nets.ConvNet
      init_args:
        widths: [32, 64]
    pretrained: false
    label_smoothing: 0.1
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 3e-3
        weight_decay: 0.05
data:
  class_path: project.data.ImageData
  init_args:
    root: null  # a folder or a CSV file; null is the demo
    image_size: 16
    batch_size: 32
    augment:
      class_path: project.data.Augment
      init_args:
        crop_scale: [0.8, 1.0]
        flip: false  # a mirrored digit is no digit
schedule:
  class_path: project.callbacks.Cosine
  init_args:
    warmup_epochs: 1
trainer:
  max_epochs: 10
  log_every_n_steps: 10
