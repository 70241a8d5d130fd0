# One label for each video, from few clips: a linear layer on how a frozen image model's features change.
#   python -m project fit --config configs/clips.yaml --data.root CLIPS
seed_everything: 0
model:
  class_path: project.models.VideoClassifier
  init_args:
    backbone: resnet18.a1_in1k
    pretrained: true
    freeze: true
    head:
      class_path: project.nets.Motion
    label_smoothing: 0.1
    calibrate: true
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 3e-4
        weight_decay: 0.05
data:
  class_path: project.data.VideoData
  init_args:
    root: null  # class folders or a CSV file; null is the demo
    demo: clips
    image_size: null  # the backbone's own
    whole_picture: true  # an action may be anywhere in the frame
    fps: 8
    window: 128
    time_crop: 0.6
    batch_size: 16
schedule:
  class_path: project.callbacks.Cosine
  init_args:
    warmup_epochs: 1
checkpoint:
  every_n_epochs: 10  # an epoch on cached features is over sooner than a checkpoint is written
trainer:
  max_epochs: 30
  log_every_n_steps: 10
