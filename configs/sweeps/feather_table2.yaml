# FEATHER, table 2: CIFAR-100-C. Give --data.root.
format: 1
config: configs/cifar100c.yaml
methods: [source, bn_adapt, pseudo_label, tent, cotta, feather]
