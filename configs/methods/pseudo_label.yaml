paper: Lee, 2013
extends: tent
model:
  objective: {class_path: PseudoLabel}
