paper: Niu et al., 2022
extends: tent
model:
  objective: {class_path: DiverseEntropy, init_args: {similarity: 0.4}}
cifar100c:
  objective: {init_args: {similarity: 0.1}}
imagenetc:
  objective: {init_args: {similarity: 0.05}}
  optimizer: {init_args: {nesterov: false}}
own_model:
  objective: {init_args: {similarity: null}}
