# After the climate segmentation benchmark (Kurth et al., 2018): background, tropical cyclones and
# atmospheric rivers in 16 fields. It has not been run at full size.
#   python -m project fit --config recipes/deeplab_climate --config trainer/ddp --data.root FOLDER_OF_H5
seed_everything: 0
model:
  class_path: project.models.Segmenter
  init_args:
    backbone: resnet50
    pretrained: false
    output_stride: 8
    decoder: bilinear
    loss: weighted
    class_weights: balanced
    optimizer:
      class_path: torch.optim.Adam
      init_args:
        lr: 1e-4
data:
  class_path: project.data.SegmentationData
  init_args:
    source:
      class_path: project.data.HDF5Fields
      init_args:
        downsample: 1
    mask_values: {0: background, 1: tropical cyclone, 2: atmospheric river}
    batch_size: 2
trainer:
  max_epochs: 20
  callbacks:
    - class_path: project.optim.LARC
