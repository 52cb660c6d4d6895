# PETAL's ImageNet-C table, over ten orders. Give --data.root, and --source_data for the posterior.
format: 1
config: configs/imagenetc.yaml
methods: [source, bn_adapt, tent, cotta, petal_fim]
orders: 0-9
