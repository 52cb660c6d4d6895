paper: Zhou and Levine, 2021 (an online variant)
extends: tent
source_data: posterior
model:
  prior: {class_path: Posterior, init_args: {weight: 1.0e-7}}
imagenetc:
  prior: {init_args: {weight: 1.0e-9}}
