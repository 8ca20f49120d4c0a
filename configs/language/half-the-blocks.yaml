# SmolLM2-360M on a server teaches half of its own blocks on a device, over a link of 2 Mbit/s.
# `scripts/bench teaching` writes the data, runs this and its variants, and compares them. It first lets the server fetch its
# weights over a fast link, since they would take about half an hour over this one.
data:
  root: ../data/files
  train: {chat: sayings-train.jsonl, sequence_length: 64}
  test: {chat: sayings-test.jsonl}

models:
  teacher: {pretrained: HuggingFaceTB/SmolLM2-360M-Instruct, quantize: int8, frozen: true}
  student:
    pretrained: HuggingFaceTB/SmolLM2-360M-Instruct
    keep_layers: 16
    quantize: int8
    lora: {rank: 16, alpha: 32}

losses:
  - {type: kd, top_k: 32, temperature: 1, weight: 0.5}
  - {type: cross_entropy, weight: 0.5}

train:
  epochs: 1
  batch_size: 8
  optimizer: {type: adamw, lr: 1e-3}
  lr_schedule: {type: linear, warmup: 0.05}
  clip_norm: 1

devices:
  server: {threads: 1, emulate: {bandwidth: 2Mbit, latency: 10ms}}
  device: {threads: 1}
placement:
  - {device: server, model: teacher, pinned: true}
  - {device: device, model: student, pinned: true}
