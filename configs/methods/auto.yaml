paper: This project's default
forwards: 6
backwards: 0
model:
  statistics: {class_path: Lookalikes}
  objective: {class_path: Refereed}
# Large models also learn, at ROID's rate: two more passes and one backward for every 64 images.
imagenetc:
  trainable: norms
  optimizer: {class_path: torch.optim.SGD, init_args: {lr: 2.5e-4, momentum: 0.9, nesterov: true}}
  restoration: {class_path: PullToSource, init_args: {rate: 0.01}}
