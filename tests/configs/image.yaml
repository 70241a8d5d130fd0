model:
  class_path: ImageClassifier
  init_args:
    backbone: {class_path: ConvNet, init_args: {widths: [4], depth: 1}}
    pretrained: false
    dropout: 0.1
    optimizer: {class_path: AdamW, init_args: {lr: 0.02}}
data:
  class_path: ImageData
  init_args: {image_size: 8, batch_size: 4, num_workers: 0, augment: Augment}
pictures: false
checkpoint: {every_n_epochs: 100}
trainer: {accelerator: cpu, max_epochs: 2, log_every_n_steps: 1, logger: false}
