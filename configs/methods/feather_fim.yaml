paper: FEATHER, with PETAL's restoration
extends: feather
model:
  restoration: {class_path: FisherRestoration, init_args: {quantile: 0.03}}
