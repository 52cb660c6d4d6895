paper: Marsden et al., 2024
extends: tent
forwards: 2
model:
  objective: {class_path: Roid}
  restoration: {class_path: PullToSource, init_args: {rate: 0.01}}
