paper: Wang et al., 2021
extends: bn_adapt
backwards: 1
tasks: [multilabel, segmentation]
model:
  trainable: norms
  objective: {class_path: Entropy}
  optimizer: {class_path: torch.optim.Adam, init_args: {lr: 1.0e-3}}
imagenetc:
  optimizer: {class_path: torch.optim.SGD, init_args: {lr: 2.5e-4, momentum: 0.9, nesterov: true}}
segmentation:  # As CoTTA's authors ran it.
  optimizer: {init_args: {lr: 7.5e-6}}
