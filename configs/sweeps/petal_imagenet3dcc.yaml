# PETAL's ImageNet-3DCC table, over ten orders. Give --data.root, and --source_data for the posterior.
format: 1
config: configs/imagenet3dcc.yaml
methods: [source, bn_adapt, tent, cotta, petal_fim]
orders: 0-9
