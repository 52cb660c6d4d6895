# FEATHER, table 4, the CIFAR-10-C column. Give --data.root, and --source_data for eata and ecotta.
format: 1
config: configs/cifar10c.yaml
methods: [source, bn_adapt, tent, eata, note, ecotta, cotta, feather]
