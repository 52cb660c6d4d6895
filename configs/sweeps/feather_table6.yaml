# FEATHER, table 6: three objectives with and without adapters, on CIFAR-100-C.
# Give --data.root, and --source_data for eata and feather_eata.
format: 1
config: configs/cifar100c.yaml
methods: [tent, feather_tent, eata, feather_eata, cotta, feather]
