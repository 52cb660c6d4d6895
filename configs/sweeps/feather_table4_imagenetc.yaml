# FEATHER, table 4, the ImageNet-C column. Give --data.root, and --source_data for eata and ecotta.
format: 1
config: configs/imagenetc.yaml
methods: [source, bn_adapt, tent, eata, ecotta, cotta, feather]
orders: 0-9
