paper: FEATHER, with RDumb's objective
extends: rdumb
model:
  adapters: {class_path: Feather}
  trainable: adapters
  optimizer: {init_args: {lr: 1.0e-4}}
imagenetc:
  optimizer: {init_args: {lr: 2.5e-5}}
