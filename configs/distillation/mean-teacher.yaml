# With 1,000 labels and no trained teacher: the student, under dropout, learns from its own moving average.
version: 1
seed: 1

data:
  root: /usr/share/datasets/fashion-mnist
  train: {arrays: {input: train-images-idx3-ubyte.gz, label: train-labels-idx1-ubyte.gz}}
  test: {arrays: {input: t10k-images-idx3-ubyte.gz, label: t10k-labels-idx1-ubyte.gz}}
  transforms: [{type: normalize, mean: 0.286, std: 0.353}]
  labelled: 1000

models:
  student:
    layers: [flatten, {type: dropout, p: 0.2}, {type: dense, units: 64}, relu, {type: dense, units: 10}]
  teacher: {average: {of: student, decay: 0.99}}

losses:
  - {type: cross_entropy, prediction: student}
  - {type: kd, prediction: student, target: teacher, temperature: 1, ramp_epochs: 3}
control: student

train:
  epochs: 10
  batch_size: 256
  optimizer: {type: adam, lr: 0.005}
  lr_schedule: cosine
