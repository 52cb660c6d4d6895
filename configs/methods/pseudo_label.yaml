paper: Lee, 2013
extends: tent
tasks: [multilabel, segmentation]
model:
  objective: {class_path: PseudoLabel}
