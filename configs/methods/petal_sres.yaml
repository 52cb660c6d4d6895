paper: Brahma and Rai, 2023
extends: cotta
source_data: posterior
model:
  prior: {class_path: Posterior, init_args: {weight: 1.0e-9}}
imagenetc:
  prior: {init_args: {weight: 1.0e-11}}
imagenet3dcc:
  prior: {init_args: {weight: 1.0e-10}}
