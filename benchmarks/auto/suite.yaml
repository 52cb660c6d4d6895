# What the measure runs. `factory` names a function in one of the files of --models. Paths are under
# --data. `images` a domain are for the full and the quick tier. `targets` are the least gains, in
# points, without a reference and with one from `reference`. `choices` limits the classes that
# streams of few classes are made of. `single` adds batch 1 and still scenes, `stills` only the
# latter, and `gain_only` leaves out the mixes of classes.
pacs:
  data: {root: "pacs/{split}"}
  source_domain: photo
  reference: pacs/train
  images: [500, 300]
  models:
    resnet: {factory: pacs_resnet, weights: pacs/resnet.pt, choices: 4, targets: [20]}
    mobilenet: {factory: pacs_mobilenet, weights: pacs/mobilenet.pt, targets: [6], single: true}
    convnext: {factory: pacs_convnext, weights: pacs/convnext.pt, targets: [14, 19]}
    vit: {factory: pacs_vit, weights: pacs/vit.pt, targets: [14, 19]}
steel:
  data: {root: "steel/{split}"}
  source_domain: clean
  shifts: [dim, blurred]
  reference: steel/train
  images: [600, 300]
  models:
    resnet: {factory: steel_resnet, weights: steel/resnet.pt, choices: 4, targets: [22]}
    mobilenet: {factory: steel_mobilenet, weights: steel/mobilenet.pt, targets: [25], single: true}
    convnext: {factory: steel_convnext, weights: steel/convnext.pt}
    vit: {factory: steel_vit, weights: steel/vit.pt}
office:
  data: {root: "office/{split}"}
  source_domain: amazon
  reference: office/train
  images: [500, 200]
  models:
    resnet: {factory: office_resnet, weights: office/resnet.pt}
    mobilenet: {factory: office_mobilenet, weights: office/mobilenet.pt}
    convnext: {factory: office_convnext, weights: office/convnext.pt}
    vit: {factory: office_vit, weights: office/vit.pt}
cifar10:
  data: {benchmark: cifar10c, root: ., clean_root: cifar10/test}
  tuning_starts_at: 5000
  source_domain: clean
  reference: cifar10/train
  few_classes_in: [gaussian_noise, fog, jpeg_compression]
  images: [2000, 400]
  batch_size: 200
  models:
    resnet20: {factory: resnet20, targets: [23.8], stills: true}
    frozen_norms: {factory: frozen_norms, targets: [23.8], gain_only: true}
cifar100:
  data: {benchmark: cifar100c, root: ., clean_root: cifar100/test}
  tuning_starts_at: 5000
  source_domain: clean
  few_classes_in: [fog, jpeg_compression]
  images: [200, 100]
  models:
    resnet32: {factory: resnet32_cifar100, choices: 30}
imagenet:
  data: {benchmark: imagenetc, root: ., clean_root: imagenet/val, image_list: ImageNet-C/image_list.txt}
  tuning_starts_at: 128
  source_domain: clean
  reference: clean  # The last of the clean images, which no stream reaches.
  images: [128, 32]
  models:
    vit: {timm: vit_tiny_patch16_224.augreg_in21k_ft_in1k, targets: [3, 10], gain_only: true}
    convnext: {timm: convnext_atto.d2_in1k, targets: [3, 10], gain_only: true}
    resnet50: {timm: resnet50.tv_in1k, targets: [15], gain_only: true, full_only: true}
# Made by unseen.py. They have no tuning images.
unseen0:
  data: {root: unseen0/images}
  source_domain: clean
  reference: unseen0/train
  images: [400, 400]
  models:
    regnet: {factory: unseen_regnet, weights: unseen0/regnet.pt, full_only: true}
    mobilenet: {factory: unseen_mobilenet, weights: unseen0/mobilenet.pt, full_only: true}
    convnext: {factory: unseen_convnext, weights: unseen0/convnext.pt, full_only: true}
    deit: {factory: unseen_deit, weights: unseen0/deit.pt, full_only: true}
    shallow: {factory: unseen_shallow, weights: unseen0/shallow.pt, full_only: true}
unseen1:
  data: {root: unseen1/images}
  source_domain: clean
  reference: unseen1/train
  images: [400, 400]
  models:
    regnet: {factory: unseen_regnet, weights: unseen1/regnet.pt, full_only: true}
    mobilenet: {factory: unseen_mobilenet, weights: unseen1/mobilenet.pt, full_only: true}
    convnext: {factory: unseen_convnext, weights: unseen1/convnext.pt, full_only: true}
    deit: {factory: unseen_deit, weights: unseen1/deit.pt, full_only: true}
    shallow: {factory: unseen_shallow, weights: unseen1/shallow.pt, full_only: true}
unseen2:
  data: {root: unseen2/images}
  source_domain: clean
  reference: unseen2/train
  images: [400, 400]
  models:
    regnet: {factory: unseen_regnet, weights: unseen2/regnet.pt, full_only: true}
    mobilenet: {factory: unseen_mobilenet, weights: unseen2/mobilenet.pt, full_only: true}
    convnext: {factory: unseen_convnext, weights: unseen2/convnext.pt, full_only: true}
    deit: {factory: unseen_deit, weights: unseen2/deit.pt, full_only: true}
    shallow: {factory: unseen_shallow, weights: unseen2/shallow.pt, full_only: true}
