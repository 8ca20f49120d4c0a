# A character model on 53 kB of literary quotations, from Debian's fortunes-min. scripts/example-data installs it.
version: 1
seed: 1
data:
  train: {text: /usr/share/games/fortunes/literature, unit: characters, sequence_length: 64}
  validation: 0.1
models:
  net:
    layers:
      - {type: embedding, vocabulary: 96, units: 32}
      - {type: lstm, units: 128, name: memory}
      - {type: dropout, p: 0.1}
      - {type: dense, units: 96}
train:
  epochs: 40
  batch_size: 32
  micro_batches: 2
  optimizer: {type: adam, lr: 0.005}
  clip_norm: 1
  early_stopping: {patience: 3}
devices:
  phone: {threads: 1}
  server: {threads: 1}
placement:
  - {device: phone, until: memory}
  - {device: server}
