paper: This project's default
forwards: 9
backwards: 1
model:
  adapters: {class_path: Feather, init_args: {at_most: 2}}
  trainable: adapters
  statistics: {class_path: lttta.auto.Lookalikes}
  objective: {class_path: lttta.auto.Refereed, init_args: {learn_every: 200, learn_from: 50}}
  optimizer: {class_path: torch.optim.Adam, init_args: {lr: 5.0e-4}}
  restoration: {class_path: PullToSource, init_args: {rate: 0.01}}
# Large models gain more from learning, and less from views.
imagenetc:
  objective: {init_args: {views: 2, learn_every: 64, learn_from: null}}
  optimizer: &roids
    {class_path: torch.optim.SGD, init_args: {lr: 2.5e-4, momentum: 0.9, nesterov: true}}
without_batchnorm:
  adapters: {init_args: {at_most: null}}
  objective: {init_args: {views: 1, learn_every: 64, learn_from: null}}
  optimizer: *roids
without_hidden_layers:
  adapters: null
  trainable: nothing
