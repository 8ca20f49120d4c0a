# Teaches SmolLM2 to answer with one function call, on two devices of 512 MiB. scripts/tune-calls writes the data,
# runs this, and scores the answers before and after. docs/language-models.md explains it.
data:
  root: ../data/files
  train: {chat: calls-train.jsonl, sequence_length: 256}
  test: {chat: calls-test.jsonl}

models:
  net:
    pretrained: HuggingFaceTB/SmolLM2-135M-Instruct
    quantize: int8
    lora: {rank: 8, alpha: 16}

train:
  epochs: 1
  batch_size: 4
  micro_batches: 4
  optimizer: {type: adamw, lr: 1e-3}
  lr_schedule: cosine

devices:
  laptop: {memory: 512MiB}
  phone: {memory: 512MiB}
