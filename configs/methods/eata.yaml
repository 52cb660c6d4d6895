paper: Niu et al., 2022
extends: eta
source_data: Fisher
model:
  prior: {class_path: FisherPenalty, init_args: {weight: 1.0}}
imagenetc:
  prior: {init_args: {weight: 2000.0}}
