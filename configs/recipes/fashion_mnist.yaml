# Four convolutions on Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), from folders of PNG files.
#   python -m benchmarks.fashion_folders FASHION
#   python -m project fit --config recipes/fashion_mnist --data.root FASHION
seed_everything: 0
model:
  class_path: project.models.ImageClassifier
  init_args:
    backbone:
      class_path: project.nets.ConvNet
      init_args:
        widths: [16, 32]
        grid: 7
    pretrained: false
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 4e-3
        weight_decay: 0.05
data:
  class_path: project.data.ImageData
  init_args:
    image_size: 28
    batch_size: 64
    val_fraction: 0.02
schedule:
  class_path: project.callbacks.Polynomial
  init_args:
    warmup_epochs: 0.15
trainer:
  max_epochs: 1
