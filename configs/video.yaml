# A temporal head on the cached features of a frozen image model. As it stands it learns generated videos.
#   python -m project fit --config configs/video.yaml --data.root VIDEOS_OR_SEGMENTS.csv
# Class folders give one label for each video; a CSV file with start and end gives timelines.
seed_everything: 0
model:
  class_path: project.models.VideoClassifier
  init_args:
    backbone: resnet18.a1_in1k
    pretrained: true
    freeze: true
    head:
      class_path: project.nets.DilatedConvolutions
    dropout: 0.3
    label_smoothing: 0.1
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 2e-3
        weight_decay: 0.05
data:
  class_path: project.data.VideoData
  init_args:
    root: null  # a folder or a CSV file; null is the demo
    image_size: null  # the backbone's own
    whole_picture: true  # an action may be anywhere in the frame
    fps: 8
    window: 128
    batch_size: 4
schedule:
  class_path: project.callbacks.Cosine
  init_args:
    warmup_epochs: 2
checkpoint:
  every_n_epochs: 10  # an epoch on cached features is over sooner than a checkpoint is written
trainer:
  max_epochs: 40
  log_every_n_steps: 10
