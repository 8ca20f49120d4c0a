# A vision transformer: 4 x 4 patches, width 128, 4 blocks of 4 heads, and the mean over tokens. A benchmark model.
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
  optimizer: {type: sgd, lr: 0.02, momentum: 0.9}
  lr_schedule: {type: cosine, warmup_steps: 100}
