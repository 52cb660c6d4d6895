# FEATHER on CIFAR-100-C with RobustBench's AugMix ResNeXt-29, as in the paper.
method: feather
model:
  source: robustbench:Hendrycks2020AugMix_ResNeXt
data:
  benchmark: cifar100c
  severity: 5
  batch_size: 200
