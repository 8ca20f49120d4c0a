# A small single-shot detector. Its scenes are generated: scripts/example-data composes them from Fashion-MNIST's items.
# One of its three feature maps is on the first stage, and two are on the second.
version: 1
seed: 1
anchors:
  - &same {type: conv, kernel: 3, padding: 1, bias: false}
  - &halve {<<: *same, stride: 2}
data:
  root: files/scenes
  train: {coco: train.json}
  test: {coco: test.json}
  max_boxes: 8
  transforms:
    - {type: random_crop, size: 96, padding: 4}
    - {type: normalize, mean: 0.1, std: 0.25}
models:
  net:
    layers:
      - {<<: *halve, filters: 16}
      - batch_norm
      - relu
      - {<<: *halve, filters: 32}
      - batch_norm
      - relu
      - {<<: *halve, filters: 64}
      - batch_norm
      - relu
      - {<<: *same, filters: 64}
      - batch_norm
      - {type: relu, name: fine}
      - {<<: *halve, filters: 96}
      - batch_norm
      - {type: relu, name: middle}
      - {<<: *halve, filters: 96}
      - batch_norm
      - {type: relu, name: coarse}
      - type: ssd
        from: [fine, middle, coarse]
        classes: 10
        sizes: [[0.18, 0.25], [0.33, 0.42], [0.5, 0.6]]
        ratios: [1, 2, 0.5]
losses: [multibox]
train:
  epochs: 12
  batch_size: 32
  micro_batches: 2
  optimizer: {type: adam, lr: 0.004}
  lr_schedule: {type: cosine, warmup_steps: 100}
devices:
  phone: {threads: 1}
  server: {threads: 1}
placement:
  - {device: phone, until: fine}
  - {device: server}
