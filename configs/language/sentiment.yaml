# DistilBERT teaches two of its own six blocks to tell the sentiment of sentences that have no labels.
# scripts/distil-sentiment writes the sentences, and runs this.
seed: 1

data:
  root: ../data/files
  train: {csv: sentences-train.csv, text: sentence, sequence_length: 32}
  test: {csv: sentences-test.csv}

models:
  teacher: {pretrained: distilbert/distilbert-base-uncased-finetuned-sst-2-english, frozen: true}
  student: {pretrained: distilbert/distilbert-base-uncased-finetuned-sst-2-english, keep_layers: [0, 1]}

losses:
  - {type: kd, temperature: 4}
  - {type: mse, blocks: true}

train:
  epochs: 1
  batch_size: 64
  precision: bf16
  optimizer: {type: adamw, lr: 2e-4}
  lr_schedule: {type: linear, warmup: 0.05}
