paper: Wang et al., 2021
extends: tent
tasks: [multilabel, segmentation]
model:
  reset: {class_path: DomainReset}
