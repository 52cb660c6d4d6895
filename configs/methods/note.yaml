paper: Gong et al., 2022
# For a batch of 64: there is one training pass for every 64 images.
forwards: 2
backwards: 1
model:
  trainable: norms
  statistics: {class_path: InstanceAware}
  objective: {class_path: BalancedReplay, init_args: {capacity: 64}}
  optimizer: {class_path: torch.optim.Adam, init_args: {lr: 1.0e-4, weight_decay: 5.0e-4}}
imagenetc:
  optimizer: {init_args: {weight_decay: 0.0}}
