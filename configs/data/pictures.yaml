# Pictures in class folders: a part of Fashion-MNIST, as PNG files. scripts/example-data writes them.
version: 1
seed: 1
data:
  root: files/clothes
  train: {images: train}
  test: {images: test}
  validation: 0.1
  transforms:
    - {type: resize, size: 28}
    - {type: random_crop, size: 28, padding: 2}
    - random_flip
    - {type: normalize, mean: 0.286, std: 0.353}
models:
  net:
    layers:
      - {type: conv, filters: 32, kernel: 3, padding: same}
      - relu
      - {type: max_pool, kernel: 2}
      - {type: conv, filters: 64, kernel: 3, padding: same}
      - relu
      - {type: max_pool, kernel: 2, name: pool2}
      - flatten
      - {type: dense, units: 128}
      - relu
      - {type: dense, units: 10}
train:
  epochs: 20
  micro_batches: 4
  optimizer: {type: adam, lr: 0.002}
  early_stopping: {patience: 3}
devices:
  phone: {threads: 1}
  server: {threads: 1}
placement:
  - {device: phone, until: pool2}
  - {device: server}
