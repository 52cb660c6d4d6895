# FEATHER, table 5: the adapters' size, on CIFAR-100-C. Give --data.root.
# The paper gives only the counts. These placements add exactly as many parameters; which block of
# a stage takes the adapters is our choice.
format: 1
config: configs/cifar100c.yaml
blocks:
  published:
    methods: [cotta, feather] # 468,992 added
  larger:
    methods: [feather]
    overrides:
      added:
        "2329600": {model.adapters.layers: ["stage_[123].1.bn*"]}
        "3917824": {model.adapters.layers: ["stage_2.1.bn*", "stage_3.[12].bn*"]}
        "6988800": {model.adapters.layers: ["stage_*.bn*"]}
