# After NVIDIA's ResNet-50 v1.5. It has not been run at full size.
#   python -m project fit --config recipes/resnet50_imagenet --config trainer/ddp --data.root IMAGENET
# For ImageNet's TFRecord shards, add: --data.label_offset 1
seed_everything: 0
model:
  class_path: project.models.ImageClassifier
  init_args:
    backbone: resnet50.tv_in1k  # the tag only chooses the preprocessing: 224 of 256, bilinear
    pretrained: false
    label_smoothing: 0.1
    no_decay: [norm]
    optimizer:
      class_path: torch.optim.SGD
      init_args:
        lr: 0.256
        momentum: 0.875
        weight_decay: 3.0517578125e-05  # 1/32768
data:
  class_path: project.data.ImageData
  init_args:
    image_size: 224
    batch_size: 256
    augment:
      class_path: project.data.Augment
      init_args:
        crop_scale: [0.08, 1.0]
schedule:
  class_path: project.callbacks.Cosine
  init_args:
    warmup_epochs: 5
    reference_batch: 256
trainer:
  max_epochs: 90
  precision: null  # mixed on a GPU: bfloat16, or float16 where that is lacking
