model:
  class_path: VideoClassifier
  init_args:
    backbone: {class_path: ConvNet, init_args: {widths: [4], depth: 1}}
    pretrained: false
    head: {class_path: DilatedConvolutions, init_args: {width: 8, layers: 2}}
    optimizer: {class_path: AdamW, init_args: {lr: 0.02}}
data:
  class_path: VideoData
  init_args: {image_size: 8, fps: 5, batch_size: 2, num_workers: 0}
pictures: false
checkpoint: {every_n_epochs: 100}
trainer: {accelerator: cpu, max_epochs: 2, log_every_n_steps: 1, logger: false}
