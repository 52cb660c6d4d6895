paper: Brahma and Rai, 2023
extends: petal_sres
model:
  restoration: {class_path: FisherRestoration, init_args: {quantile: 0.03}}
cifar100c:
  prior: {init_args: {weight: 1.0e-8}}
imagenetc:
  restoration: {init_args: {quantile: 0.003}}
