# FEATHER, tables 7 and 10: error, time and memory as norms, adapters or everything train, on
# CIFAR-100-C. Give --data.root and --source_data. Runs that share a device slow each other.
# The paper gives no learning rates for the changed cells: they keep their preset's.
format: 1
config: configs/cifar100c.yaml
blocks:
  norms:
    methods: [tent, eata, cotta]
    method_flags:
      cotta: {model.trainable: norms}
  everything:
    methods: [tent, eata, cotta]
    method_flags:
      tent: {model.trainable: everything}
      eata: {model.trainable: everything}
  adapters:
    methods: [feather_tent, feather_eata, feather]
