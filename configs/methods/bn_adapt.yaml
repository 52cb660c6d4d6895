paper: Schneider et al., 2020
extends: source
model:
  statistics: {class_path: BatchStatistics}
