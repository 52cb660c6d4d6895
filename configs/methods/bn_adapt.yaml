paper: Schneider et al., 2020
extends: source
tasks: [multilabel, segmentation]
model:
  statistics: {class_path: BatchStatistics}
