paper: Niu et al., 2023
extends: bn_adapt
forwards: 2
backwards: 2
model:
  trainable: norms
  freeze_top: true
  objective: {class_path: SharpnessAwareEntropy}
  optimizer: {class_path: torch.optim.SGD, init_args: {lr: 1.0e-3, momentum: 0.9}}
  reset: {class_path: Recovery, init_args: {threshold: 0.2}}
imagenetc:
  optimizer: {init_args: {lr: 2.5e-4}}
