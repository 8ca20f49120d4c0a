# A table with words, numbers and missing cells: the species of 344 penguins. scripts/example-data fetches it.
# The Palmer penguins were measured by Kristen Gorman and the Palmer Station LTER, and published by Horst, Hill and Gorman.
version: 1
seed: 1
data:
  root: files
  train: {csv: penguins.csv, label: species, drop: [year]}
  validation: 0.25
models:
  net:
    layers:
      - {type: dense, units: 32}
      - {type: relu, name: hidden}
      - {type: dense, units: 3}
train:
  epochs: 20
  batch_size: 32
  optimizer: {type: adam, lr: 0.01}
  keep_best: true
devices:
  phone: {threads: 1}
  server: {threads: 1}
placement:
  - {device: phone, until: hidden}
  - {device: server}
