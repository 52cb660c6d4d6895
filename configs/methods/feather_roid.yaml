paper: FEATHER, with ROID's objective
extends: roid
model:
  adapters: {class_path: Feather}
  trainable: adapters
  optimizer: {init_args: {lr: 3.0e-4}}
imagenetc:
  optimizer: {init_args: {lr: 2.5e-5}}
without_batchnorm:
  optimizer: {class_path: torch.optim.SGD, init_args: {lr: 2.5e-4, momentum: 0.9}}
