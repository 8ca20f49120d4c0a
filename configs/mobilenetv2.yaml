# MobileNetV2 at width 1, with stride 1 in the stem and the 24-channel group. A benchmark model.
version: 1
seed: 1

data:
  root: /usr/share/datasets/fashion-mnist
  train: {arrays: {input: train-images-idx3-ubyte.gz, label: train-labels-idx1-ubyte.gz}}
  test: {arrays: {input: t10k-images-idx3-ubyte.gz, label: t10k-labels-idx1-ubyte.gz}}
  transforms: [{type: normalize, mean: 0.286, std: 0.353}]

anchors:
  - &point {type: conv, kernel: 1, bias: false}
  - &depth {type: conv, kernel: 3, padding: 1, bias: false}

models:
  net:
    layers:
      - {<<: *depth, filters: 32}
      - batch_norm
      - relu6

      - {<<: *depth, filters: 32, groups: 32}
      - batch_norm
      - relu6
      - {<<: *point, filters: 16}
      - {type: batch_norm, name: to16}

      - {<<: *point, filters: 96}
      - batch_norm
      - relu6
      - {<<: *depth, filters: 96, groups: 96}
      - batch_norm
      - relu6
      - {<<: *point, filters: 24}
      - {type: batch_norm, name: to24}
      - type: repeat
        name: blocks24
        times: 1
        layers:
          - type: residual
            layers: [{<<: *point, filters: 144}, batch_norm, relu6,
                     {<<: *depth, filters: 144, groups: 144}, batch_norm, relu6,
                     {<<: *point, filters: 24}, batch_norm]

      - {<<: *point, filters: 144}
      - batch_norm
      - relu6
      - {<<: *depth, filters: 144, groups: 144, stride: 2}
      - batch_norm
      - relu6
      - {<<: *point, filters: 32}
      - {type: batch_norm, name: to32}
      - type: repeat
        name: blocks32
        times: 2
        layers:
          - type: residual
            layers: [{<<: *point, filters: 192}, batch_norm, relu6,
                     {<<: *depth, filters: 192, groups: 192}, batch_norm, relu6,
                     {<<: *point, filters: 32}, batch_norm]

      - {<<: *point, filters: 192}
      - batch_norm
      - relu6
      - {<<: *depth, filters: 192, groups: 192, stride: 2}
      - batch_norm
      - relu6
      - {<<: *point, filters: 64}
      - {type: batch_norm, name: to64}
      - type: repeat
        name: blocks64
        times: 3
        layers:
          - type: residual
            layers: [{<<: *point, filters: 384}, batch_norm, relu6,
                     {<<: *depth, filters: 384, groups: 384}, batch_norm, relu6,
                     {<<: *point, filters: 64}, batch_norm]

      - {<<: *point, filters: 384}
      - batch_norm
      - relu6
      - {<<: *depth, filters: 384, groups: 384}
      - batch_norm
      - relu6
      - {<<: *point, filters: 96}
      - {type: batch_norm, name: to96}
      - type: repeat
        name: blocks96
        times: 2
        layers:
          - type: residual
            layers: [{<<: *point, filters: 576}, batch_norm, relu6,
                     {<<: *depth, filters: 576, groups: 576}, batch_norm, relu6,
                     {<<: *point, filters: 96}, batch_norm]

      - {<<: *point, filters: 576}
      - batch_norm
      - relu6
      - {<<: *depth, filters: 576, groups: 576, stride: 2}
      - batch_norm
      - relu6
      - {<<: *point, filters: 160}
      - {type: batch_norm, name: to160}
      - type: repeat
        name: blocks160
        times: 2
        layers:
          - type: residual
            layers: [{<<: *point, filters: 960}, batch_norm, relu6,
                     {<<: *depth, filters: 960, groups: 960}, batch_norm, relu6,
                     {<<: *point, filters: 160}, batch_norm]

      - {<<: *point, filters: 960}
      - batch_norm
      - relu6
      - {<<: *depth, filters: 960, groups: 960}
      - batch_norm
      - relu6
      - {<<: *point, filters: 320}
      - {type: batch_norm, name: to320}

      - {<<: *point, filters: 1280}
      - batch_norm
      - relu6
      - global_avg_pool
      - {type: dense, units: 10}

train:
  epochs: 3
  batch_size: 64
  optimizer: {type: sgd, lr: 0.05, momentum: 0.9}
  lr_schedule: {type: cosine, warmup_steps: 100}
