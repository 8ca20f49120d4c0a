# In one file: train a teacher, pass on its features as hints, and then its scores.
version: 1
seed: 1

data:
  root: /usr/share/datasets/fashion-mnist
  train: {arrays: {input: train-images-idx3-ubyte.gz, label: train-labels-idx1-ubyte.gz}}
  test: {arrays: {input: t10k-images-idx3-ubyte.gz, label: t10k-labels-idx1-ubyte.gz}}
  transforms: [{type: normalize, mean: 0.286, std: 0.353}]

models:
  teacher:
    cache: true
    layers:
      - {type: conv, filters: 32, kernel: 3, padding: same, name: conv1}
      - relu
      - {type: max_pool, kernel: 2, name: pool1}
      - {type: conv, filters: 64, kernel: 3, padding: same, name: conv2}
      - relu
      - {type: max_pool, kernel: 2, name: pool2}
      - flatten
      - {type: dense, units: 128, name: hidden}
      - relu
      - {type: dense, units: 10, name: scores}
  student:
    layers: [flatten, {type: dense, units: 64}, {type: relu, name: hidden}, {type: dense, units: 10}]
control: student

train:
  batch_size: 128
  optimizer: {type: adam, lr: 0.002}
  lr_schedule: cosine

phases:
  - name: teacher
    losses: [{type: cross_entropy, prediction: teacher}]
    train: {epochs: 2}
  - name: hints
    losses: [{type: hint, prediction: student.hidden, target: teacher.hidden}]
    train: {epochs: 2}
  - name: scores
    losses:
      - {type: kd, prediction: student, target: teacher, weight: 0.9}
      - {type: cross_entropy, prediction: student, weight: 0.1}
    train: {epochs: 6}
