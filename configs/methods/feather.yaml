paper: FEATHER
extends: cotta
tasks: [multilabel, segmentation]
model:
  adapters: {class_path: Feather}
  trainable: adapters
cifar10c:
  optimizer: {init_args: {lr: 1.25e-3}}
  restoration: {init_args: {probability: 0.0}}
cifar100c:
  optimizer: {init_args: {lr: 1.5e-3}}
imagenetc:
  optimizer: {init_args: {lr: 0.04}}
imagenet3dcc:
  optimizer: {init_args: {lr: 0.03}}
