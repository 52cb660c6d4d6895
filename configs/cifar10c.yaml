# FEATHER on CIFAR-10-C with RobustBench's WRN-28-10, as in the paper.
method: feather
model:
  source: robustbench:Standard
data:
  benchmark: cifar10c
  severity: 5
  batch_size: 200
