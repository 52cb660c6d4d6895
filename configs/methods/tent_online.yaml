paper: Wang et al., 2021
extends: tent
model:
  reset: {class_path: DomainReset}
