# ResNet-20 on Fashion-MNIST: three groups of three basic blocks, 16, 32 and 64 wide. A benchmark model.
version: 1
seed: 1

data:
  root: /usr/share/datasets/fashion-mnist
  train: {arrays: {input: train-images-idx3-ubyte.gz, label: train-labels-idx1-ubyte.gz}}
  test: {arrays: {input: t10k-images-idx3-ubyte.gz, label: t10k-labels-idx1-ubyte.gz}}
  transforms: [{type: normalize, mean: 0.286, std: 0.353}]

anchors:
  - &conv16 {type: conv, filters: 16, kernel: 3, padding: 1, bias: false}
  - &conv32 {<<: *conv16, filters: 32}
  - &conv64 {<<: *conv16, filters: 64}
  - &block16 {type: residual, layers: [*conv16, batch_norm, relu, *conv16, batch_norm]}
  - &block32 {type: residual, layers: [*conv32, batch_norm, relu, *conv32, batch_norm]}
  - &block64 {type: residual, layers: [*conv64, batch_norm, relu, *conv64, batch_norm]}

models:
  net:
    layers:
      - *conv16
      - batch_norm
      - relu
      - *block16
      - relu
      - *block16
      - relu
      - *block16
      - {type: relu, name: group1}
      - type: residual
        layers: [{<<: *conv32, stride: 2}, batch_norm, relu, *conv32, batch_norm]
        shortcut: [{<<: *conv32, kernel: 1, stride: 2, padding: 0}, batch_norm]
      - relu
      - *block32
      - relu
      - *block32
      - {type: relu, name: group2}
      - type: residual
        layers: [{<<: *conv64, stride: 2}, batch_norm, relu, *conv64, batch_norm]
        shortcut: [{<<: *conv64, kernel: 1, stride: 2, padding: 0}, batch_norm]
      - relu
      - *block64
      - relu
      - *block64
      - {type: relu, name: group3}
      - global_avg_pool
      - {type: dense, units: 10}

train:
  epochs: 3
  batch_size: 64
  optimizer: {type: sgd, lr: 0.05, momentum: 0.9}
  lr_schedule: {type: cosine, warmup_steps: 100}
