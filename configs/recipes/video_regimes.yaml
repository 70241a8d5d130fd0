# After Varol, Laptev and Schmid's long-term temporal convolutions (2018): a 3-D net trained end to end,
# one label for each video. The net is torchvision's, not theirs. It has not been run at full size.
#   python -m project fit --config recipes/video_regimes --data.root VIDEOS
seed_everything: 0
model:
  class_path: project.models.VideoClassifier
  init_args:
    backbone: r3d_18
    pretrained: false
    freeze: false
    clip_frames: 16
    head:
      class_path: project.nets.PerStep
    dropout: 0.5
    no_decay: []
    optimizer:
      class_path: torch.optim.SGD
      init_args:
        lr: 3e-3
        momentum: 0.9
data:
  class_path: project.data.VideoData
  init_args:
    image_size: 112
    fps: 25
    window: 1  # train on one random clip; score the mean over all clips
    batch_size: 10
    epoch_batches: 9000
    balanced: true
    augment:
      class_path: project.data.Augment
      init_args:
        crop_scale: [0.45, 1.0]
schedule:
  class_path: project.callbacks.Regimes
  init_args:
    rows:  # first epoch, last epoch, rate, weight decay
      - [1, 8, 3e-3, 5e-3]
      - [9, 15, 3e-4, 5e-4]
      - [16, open, 3e-5, 0]
    reset_optimizer: true
trainer:
  max_epochs: 17
