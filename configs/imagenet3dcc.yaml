# FEATHER on ImageNet-3DCC with torchvision's first ResNet-50 weights, as in the paper.
method: feather
model:
  source: timm:resnet50.tv_in1k
data:
  benchmark: imagenet3dcc
  severity: 5
  batch_size: 64
