# FEATHER, table 3: ImageNet-C and ImageNet-3DCC, ten orders each. Give a --data.root with both.
format: 1
methods: [source, bn_adapt, tent, cotta, feather]
orders: 0-9
blocks:
  imagenetc: {config: configs/imagenetc.yaml}
  imagenet3dcc: {config: configs/imagenet3dcc.yaml}
