# A vision transformer on two fast devices and a slow one, all emulated. The planner places it: see `baton plan`.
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
      - {type: conv, filters: 128, kernel: 4, stride: 4, name: patches}
      - tokens
      - {type: position_embedding, name: positions}
      - type: repeat
        name: blocks
        times: 4
        layers:
          - {type: transformer, heads: 4, hidden: 512, activation: gelu, norm_first: true, dropout: 0}
      - layer_norm
      - mean
      - {type: dense, units: 10}

train:
  epochs: 3
  batch_size: 64
  micro_batches: 16
  optimizer: {type: sgd, lr: 0.02, momentum: 0.9}
  lr_schedule: {type: cosine, warmup_steps: 100}

devices:
  laptop: {count: 2, threads: 1, emulate: {slowdown: 3}}
  phone: {threads: 1, memory: 256MiB, emulate: {slowdown: 30, bandwidth: 100Mbit, latency: 2ms}}
