model:
  class_path: Segmenter
  init_args:
    backbone: {class_path: torch.nn.Conv2d, init_args: {in_channels: 3, out_channels: 8, kernel_size: 3, padding: 1}}
    pretrained: false
    optimizer: {class_path: AdamW, init_args: {lr: 0.05}}
data:
  class_path: SegmentationData
  init_args: {batch_size: 2, num_workers: 0, crop_size: 16, scale_range: [0.8, 1.2], flip: true}
pictures: false
checkpoint: {every_n_epochs: 100}
trainer: {accelerator: cpu, max_epochs: 2, log_every_n_steps: 1, logger: false}
