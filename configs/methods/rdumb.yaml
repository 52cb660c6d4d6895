paper: Press et al., 2023
extends: eta
model:
  reset: {class_path: PeriodicReset, init_args: {every: 1000}}
