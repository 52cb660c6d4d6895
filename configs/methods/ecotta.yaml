paper: Song et al., 2023
extends: bn_adapt
source_data: warm-up
backwards: 1
model:
  adapters: {class_path: EcoTTA}
  trainable: adapters_only
  objective: {class_path: Entropy, init_args: {margin: 0.4}}
  optimizer: {class_path: torch.optim.SGD, init_args: {lr: 5.0e-3, momentum: 0.9}}
