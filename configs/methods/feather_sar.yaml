paper: FEATHER, with SAR's objective
extends: sar
model:
  adapters: {class_path: Feather}
  trainable: adapters
  optimizer: {init_args: {lr: 1.0e-3}}
imagenetc:
  optimizer: {init_args: {lr: 2.5e-5}}
