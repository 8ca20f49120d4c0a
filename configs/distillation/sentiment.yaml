# DistilBERT teaches a small transformer on sentences without labels. scripts/distil-sentiment writes the files.
version: 1
seed: 1

data:
  root: ../../runs/sentiment
  train: {arrays: {input_ids: train-input_ids.npy, attention_mask: train-attention_mask.npy}}
  test: {arrays: {input_ids: test-input_ids.npy, attention_mask: test-attention_mask.npy}}

models:
  teacher: {onnx: ../../runs/sentiment/teacher.onnx, frozen: true, cache: true}
  student:
    layers:
      - {type: embedding, vocabulary: 30522, units: 32, from: input_ids, init: {type: normal, std: 0.05}}
      - position_embedding
      - {type: transformer, heads: 2, hidden: 64, mask: attention_mask, norm_first: true}
      - mean
      - {type: dense, units: 2}

losses:
  - {type: kd, prediction: student, target: teacher, temperature: 2}

train:
  epochs: 3
  batch_size: 32
  optimizer: {type: adamw, lr: 0.003}
  lr_schedule: cosine
