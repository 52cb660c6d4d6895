paper: The frozen model
forwards: 1
backwards: 0
tasks: [multilabel, segmentation]
model: {}
