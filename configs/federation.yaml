# A federation as papers simulate it: 100 clients with unlike labels, 10 of which train in each round.
# `scripts/bench federation --only methods` compares the methods on it.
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
      - {type: conv, filters: 16, kernel: 3, padding: same}
      - relu
      - {type: max_pool, kernel: 2, name: pool1}
      - {type: conv, filters: 32, kernel: 3, padding: same}
      - relu
      - {type: max_pool, kernel: 2}
      - flatten
      - {type: dense, units: 10}

train:
  batch_size: 32
  optimizer: {type: sgd, lr: 0.02}

devices:
  client: {count: 100, threads: 1}

clients:
  scheme: fedavg
  partition: {type: dirichlet, alpha: 0.1}
  rounds: 60
  local_epochs: 1
  fraction: 0.1
  eval_every: 5
  workers: 2  # processes; more change the speed, and no bit
