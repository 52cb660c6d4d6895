paper: FEATHER, with TENT's objective
extends: tent
tasks: [multilabel, segmentation]
model:
  adapters: {class_path: Feather}
  trainable: adapters
  optimizer: {init_args: {lr: 1.0e-4}}
imagenetc:
  optimizer: {init_args: {lr: 2.5e-5}}
without_batchnorm:
  optimizer: {class_path: torch.optim.SGD, init_args: {lr: 1.0e-3, momentum: 0.9}}
segmentation:
  optimizer: {init_args: {lr: 7.5e-6}}
