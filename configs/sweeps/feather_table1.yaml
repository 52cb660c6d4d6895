# FEATHER, table 1: CIFAR-10-C. Give --data.root.
format: 1
config: configs/cifar10c.yaml
methods: [source, bn_adapt, pseudo_label, tent_online, tent, cotta, feather]
