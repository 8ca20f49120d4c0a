# A 784-512-256-10 perceptron on Fashion-MNIST. A benchmark model.
version: 1
seed: 1

data:
  root: /usr/share/datasets/fashion-mnist
  train: {arrays: {input: train-images-idx3-ubyte.gz, label: train-labels-idx1-ubyte.gz}}
  test: {arrays: {input: t10k-images-idx3-ubyte.gz, label: t10k-labels-idx1-ubyte.gz}}
  transforms: [{type: normalize, mean: 0.286, std: 0.353}]

models:
  net:
    layers:
      - flatten
      - {type: dense, units: 512}
      - relu
      - {type: dense, units: 256}
      - relu
      - {type: dense, units: 10}

train:
  epochs: 3
  batch_size: 64
  optimizer: {type: sgd, lr: 0.05, momentum: 0.9}
  lr_schedule: {type: cosine, warmup_steps: 100}
