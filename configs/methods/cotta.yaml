paper: Wang et al., 2022
extends: bn_adapt
forwards: 34
backwards: 1
tasks: [multilabel, segmentation]
model:
  trainable: everything
  objective: {class_path: MeanTeacher, init_args: {gate: 0.92, views: 32}}
  optimizer: {class_path: torch.optim.Adam, init_args: {lr: 1.0e-3}}
  teacher: {class_path: EMATeacher, init_args: {decay: 0.999}}
  restoration: {class_path: StochasticRestoration, init_args: {probability: 0.01}}
cifar100c:
  objective: {init_args: {gate: 0.72}}
imagenetc:
  objective: {init_args: {gate: 0.1, symmetric: true}}
  optimizer: {class_path: torch.optim.SGD, init_args: {lr: 0.01, momentum: 0.9, nesterov: true}}
  restoration: {init_args: {probability: 0.001}}
digits:
  # A mirrored digit is another shape.
  objective: {init_args: {augmentation: {class_path: lttta.views.Views, init_args: {flip: false}}}}
multilabel:
  # Most tags are surely absent, so the mean confidence would never open the gate.
  objective: {init_args: {gate_each: true}}
segmentation:
  objective:
    init_args:
      {gate: 0.69, gate_each: true, hard: true, views: 14, augmentation: {class_path: lttta.views.ScaledViews}}
  optimizer: {init_args: {lr: 7.5e-6}}
