# SplitFed v1: five clients at once, each with its own copy of the server's layers. Both parts are averaged.
version: 1
seed: 1

data:
  device: phone
  send: [label]
  root: /usr/share/datasets/fashion-mnist
  train: {arrays: {input: train-images-idx3-ubyte.gz, label: train-labels-idx1-ubyte.gz}}
  test: {arrays: {input: t10k-images-idx3-ubyte.gz, label: t10k-labels-idx1-ubyte.gz}}
  transforms: [{type: normalize, mean: 0.286, std: 0.353}]

models:
  net:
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

train:
  epochs: 3
  batch_size: 64
  optimizer: {type: adam, lr: 0.002}
  lr_schedule: cosine

devices:
  phone: {count: 5, threads: 1}
  server: {threads: 1}

placement:
  - {device: phone, until: pool1}
  - {device: server}

clients:
  scheme: splitfed_v1
  partition: even  # with `own`, each reads its own files
  average_every: 20  # steps; averaging only once an epoch learns more slowly
