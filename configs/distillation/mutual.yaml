# Two peers on two devices learn from the labels and from each other.
version: 1
seed: 1

data:
  root: /usr/share/datasets/fashion-mnist
  train: {arrays: {input: train-images-idx3-ubyte.gz, label: train-labels-idx1-ubyte.gz}}
  test: {arrays: {input: t10k-images-idx3-ubyte.gz, label: t10k-labels-idx1-ubyte.gz}}
  transforms: [{type: normalize, mean: 0.286, std: 0.353}]

models:
  student:
    layers: &layers [flatten, {type: dense, units: 64}, relu, {type: dense, units: 10}]
  peer:
    layers: *layers

losses:
  - {type: cross_entropy, prediction: student}
  - {type: kd, prediction: student, target: peer, temperature: 1}
  - {type: cross_entropy, prediction: peer}
  - {type: kd, prediction: peer, target: student, temperature: 1}
control: student

train:
  epochs: 10
  batch_size: 256
  optimizer: {type: adam, lr: 0.005}
  lr_schedule: cosine

devices:
  one: {threads: 1}
  other: {threads: 1}

placement:
  - {device: one, model: student}
  - {device: other, model: peer}
