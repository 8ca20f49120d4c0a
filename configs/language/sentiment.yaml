# DistilBERT teaches two of its own six blocks to tell the sentiment of sentences that have no labels.
# scripts/distil-sentiment writes the sentences, and runs this.
seed: 1

data:
  train: {csv: ../data/files/sentences.csv, text: sentence, sequence_length: 48}
  validation: 0.05

models:
  teacher: {pretrained: distilbert/distilbert-base-uncased-finetuned-sst-2-english, frozen: true, cache: true}
  student: {pretrained: distilbert/distilbert-base-uncased-finetuned-sst-2-english, keep_layers: [0, 1]}

losses:
  - {type: kd, temperature: 4}

train:
  epochs: 2
  batch_size: 32
  optimizer: {type: adamw, lr: 1e-4}
  lr_schedule: {type: linear, warmup: 0.05}
