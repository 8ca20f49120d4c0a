# A CNN teaches a 784-64-10 student that has 1,000 labels and 59,000 pictures without. The teacher is the demo's:
#   baton run configs/demo.yaml --out runs/teacher
version: 1
seed: 1

data:
  root: /usr/share/datasets/fashion-mnist
  train: {arrays: {input: train-images-idx3-ubyte.gz, label: train-labels-idx1-ubyte.gz}}
  test: {arrays: {input: t10k-images-idx3-ubyte.gz, label: t10k-labels-idx1-ubyte.gz}}
  transforms: [{type: normalize, mean: 0.286, std: 0.353}]
  labelled: 1000

models:
  teacher: {run: ../../runs/teacher, frozen: true, cache: true}
  student:
    layers: [flatten, {type: dense, units: 64}, {type: relu, name: hidden}, {type: dense, units: 10}]

losses:
  - {type: kd, prediction: student, target: teacher, temperature: 4, weight: 0.9}
  - {type: cross_entropy, prediction: student, target: label, weight: 0.1}
control: student

train:
  epochs: 10
  batch_size: 256
  optimizer: {type: adam, lr: 0.005}
  lr_schedule: cosine

devices:
  server: {threads: 1}
  phone: {threads: 1}

placement:
  - {device: server, model: teacher}
  - {device: phone, model: student}
