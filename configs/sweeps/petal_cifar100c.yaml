# PETAL's CIFAR-100-C table. Give --data.root, and --source_data for the posterior.
# The slides show a spread for the last three, but not over how many runs: three is our choice.
format: 1
config: configs/cifar100c.yaml
methods: [source, bn_adapt, pseudo_label, tent, cotta, petal_sres, petal_fim]
seeds: 0-2
