# The keys of an experiment file, from which `baton schema` makes a JSON Schema. tests/python/schema_test.py fails if
# the parser takes other keys, types or choices than these.
#
# A key's line is `KIND KIND. What it means`. A kind is text, integer, number, boolean, any, or a definition of this
# file. X[] is a list of X, X{} maps names to X, and =word is that word. `types` has the further keys of each type.
experiment:
  version: integer. Of the file's format, 1
  seed: integer. Fixes the initial weights, the shuffling and dropout (0)
  data: data data[]. The samples. A list is a vertical split
  models: model{}. The models, by name
  losses: loss[]. The terms of the loss (one cross_entropy)
  train: train
  phases: phase[]. Run in order, each overriding the top level
  control: text. Also trains this model on the label terms alone
  devices: device{}. The devices, by name (one local agent)
  placement: stage[]. The stages. Without it, the planner decides
  split: =fastest =even. Without a placement, whether the planner seeks the shortest step, or gives each device an equal share
  links: links. How tensors are packed between agents
  clients: clients. Makes a device with a count a group of clients
  privacy: privacy
  recovery: recovery
  faults: fault[]. Scripted faults
  anchors: any. Ignored, so anchors can be defined here

data:
  root: text. The folder of the data files
  tokenizer: text. A Hugging Face folder or name (the pretrained model's)
  train: source
  test: source
  validation: number source. A share of the training samples, or a source
  classes: text[]. The names of the classes, in order
  transforms: transform[]
  bad_samples: =refuse =skip
  max_pixels: integer. A picture with more is a bad sample
  max_boxes: integer. A picture with more is a bad sample (100)
  in_memory: text. An array that is larger stays on disk (256MiB)
  picture_bits: =8 =16. The bits that pictures keep of each channel (as many as the training files have)
  shapes: shapes. What an owner has, for `baton check`
  device: text. The owner. The files are read there and never sent
  send: text text[]. The owned fields that may leave
  final_model: boolean. Whether a lone owner gets it
  labelled: integer. Keeps the labels of this many training samples
  unlabelled: text text{}. Adds training samples without labels
  id: text. In a vertical split, the field by which rows are matched
  unmatched: =refuse =drop. In a vertical split, rows that not all parties have

shapes:
  train: any. Each field's shape, or its shape and type
  test: integer. The number of samples
  validation: integer. The number of samples

source:
  limit: integer. Keeps the first N samples
  labelled: integer. Keeps the labels of this many training samples
  unlabelled: text text{}. Adds training samples without labels
  arrays: text{}. An IDX, NPY or NPZ file for each field
  supplied: text. The name under which the program that starts the run supplies the samples
  channels: =first =last. Where arrays of pictures have their channels (first)
  images: text. A folder of class folders, or with coco that of its pictures
  coco: text. COCO annotations
  voc: text. A folder in Pascal VOC's layout
  split: text. With voc, a list in ImageSets/Main
  csv: text. A table, in CSV or JSON Lines
  label: text text[]. The label's column or columns, or for cifar100 fine or coarse
  id: text. A column that names the rows
  columns: text text[]. The columns to take
  drop: text text[]. The columns to leave out
  field: text. The name of the table's field (input)
  categories: text text[] text[]{}. Columns whose numbers are names
  missing: =fill =refuse
  missing_marks: text text[]. Further words for a missing cell
  decimal: =point =comma
  units: text{}. By column, a currency's sign or a unit that stands with each number
  encoding: text. Of a table, a text or VOC's files, such as windows-1251
  separator: text. One character, tab or space
  header: boolean text[]. Whether the first row names the columns, or their names
  standardize: =pooled =own =none statistics{}. Where the means and deviations come from
  chat: text. Conversations in JSON Lines
  pack: boolean. With chat, several samples share a row (false)
  text: text text[]. A text file, or with csv the column of sentences or the two of pairs
  tokens: text. An array with one row of tokens
  sequence_length: integer
  unit: =bytes =characters =tokens
  cifar10: text text[]. CIFAR-10's binary files
  cifar100: text text[]. CIFAR-100's binary files
statistics: {mean: number, std: number}

transform:
  field: text. The field that it changes (input)
  types:
    normalize:
      mean: number number[]
      std: number number[]
    resize center_crop:
      size: &sizes integer integer[]. One number, or one for each dimension
    random_crop:
      size: *sizes
      padding: *sizes
      scale: &area number[]. The least and the most of the area
      ratio: &ratio number[]. The least and the most width over height
    random_flip: {p: number}
    color_jitter: {brightness: number, contrast: number, saturation: number, hue: number, p: number}
    random_erasing: {p: number, scale: *area, ratio: *ratio}

model:
  layers: layer[]. With onnx, they follow it as a new head
  pretrained: text. A Hugging Face folder, or OWNER/NAME on the hub
  keep_layers: integer integer[]. The blocks of a pretrained model to keep, or how many
  outputs: integer text[]. Of an encoder's head, their number or their names (from the labels)
  answers: answers. How a teacher writes the answers that chat data lacks
  onnx: text. An ONNX file
  run: text. The folder of a finished run
  model: text. Which of that run's models
  until: text. The module, ONNX node or tensor at which the imported model ends
  output: text. Which of the imported outputs
  inputs: text{}. The field of each ONNX input
  weights: text. Initial values, in safetensors
  init: init
  frozen: &frozen text text[]. true, or patterns of the weights that are not trained
  lora: lora
  quantize: =int8 =int4. Rounds the frozen matrices and filters, in blocks of 32
  transforms: transform[]. Replace those of the data's that are part of the model
  optimizer: optimizer. Replaces the one in train
  cache: boolean cache. Keeps a teacher's outputs by sample
  average: average. Makes it the moving average of another model

lora:
  rank: integer
  alpha: number
  dropout: number
  targets: text text[]
cache:
  memory: text. Such as 256MiB
  disk: text. Such as 8GiB
  keep: boolean. Whether other runs can use it (true)
  folder: text. Where it is kept (baton/teachers in the user's cache)
answers: {max_tokens: integer, temperature: number}
average: {of: text, decay: number}

init:
  types:
    default kaiming_uniform kaiming_normal xavier_uniform xavier_normal zeros: {}
    uniform: {bound: number}
    normal: {std: number}

layer:
  name: text. By default its position from 0
  from: text text[]. Its inputs, which are layers or fields (the layer before)
  types:
    dense:
      units: integer
      inputs: integer. Only checked
      tie: text. Shares that layer's weight
      bias: boolean
      init: init
    conv:
      filters: integer
      kernel: *sizes
      stride: *sizes
      padding: &padding integer integer[] =same =valid
      dilation: *sizes
      groups: integer
      bias: boolean
      init: init
    max_pool: {kernel: *sizes, stride: *sizes, padding: *padding, dilation: *sizes, ceil_mode: boolean}
    avg_pool: {kernel: *sizes, stride: *sizes, padding: *padding, ceil_mode: boolean, count_include_pad: boolean}
    global_avg_pool flatten relu relu6 gelu silu sigmoid tanh add tokens: {}
    batch_norm: {momentum: number, eps: number}
    layer_norm: {eps: number}
    group_norm: {groups: integer, eps: number}
    dropout: {p: number}
    noise: {clip: number, std: number}
    leaky_relu: {slope: number}
    softmax concat mean: {axis: integer}
    select: {axis: integer, index: integer}
    residual:
      layers: layer[]
      shortcut: layer[]
    repeat:
      times: integer
      layers: layer[]
    reshape:
      shape: integer[]. Of one sample. One size may be -1
    embedding: {vocabulary: integer, units: integer, init: init}
    position_embedding: {length: integer, init: init}
    attention: &attention {heads: integer, causal: boolean, mask: text, dropout: number, bias: boolean, init: init}
    transformer: {<<: *attention, hidden: integer, activation: =relu =gelu, norm_first: boolean, eps: number}
    lstm gru:
      {units: integer, depth: integer, bidirectional: boolean, last: boolean, dropout: number, bias: boolean, init: init}
    ssd:
      classes: integer
      sizes: &by_map number number[] number[][]. One list for all feature maps, or one for each
      ratios: *by_map
      steps: *by_map
      clip: boolean
      bias: boolean
      init: init

loss:
  name: text. Its name in the metrics (its type)
  weight: number. Its factor in the total (1)
  ramp_epochs: number. The weight rises over this many epochs
  prediction: text. A model, or MODEL.LAYER
  target: text. A field, a model, or MODEL.LAYER
  types:
    binary_cross_entropy: &labels
      ignore_label: integer
      class_weights: &class_weights number[] number{} =balanced. In the order of the classes, or by their names
      label_smoothing: number
    cross_entropy: {<<: *labels, class_axis: integer}
    focal: {gamma: number, class_axis: integer, ignore_label: integer, class_weights: *class_weights}
    dice: {smooth: number, class_axis: integer, ignore_label: integer, class_weights: *class_weights}
    contrastive:
      temperature: number
      with: text. The other side of each pair. Without it, samples match by their labels
    onnx:
      file: text. An ONNX file with one output, the loss
      inputs: text{} text[]. The model, layer or field for each of its inputs (the prediction and the target)
    multibox: {overlap: number, negative_ratio: number}
    kd:
      temperature: number
      top_k: integer. Only so many of the teacher's likeliest classes cross, and the rest as one
      divergence: =forward =reverse =jsd
      beta: number. With jsd, the teacher's share in the mixture (0.5)
      on_policy: on_policy. The student writes some of the answers, and the teacher scores them
      mask: text
      mask_value: integer
    dkd: {temperature: number, alpha: number, beta: number, label: text}
    dist: {temperature: number, inter: number, intra: number}
    hint mse cosine:
      adapter: boolean
      blocks: boolean. Compares each block of a student from keep_layers with its teacher's
      mask: text
      mask_value: integer
    rkd: {distance: number, angle: number}
    attention: {mask: text, mask_value: integer}
    nopeek l1 output: {}
    huber: {delta: number}
on_policy:
  share: number. Of the steps (0.5)
  max_tokens: integer. Of an answer (64)
  temperature: number. At which its tokens are drawn (1)

train:
  epochs: integer
  steps: integer. With epochs too, the run ends at whichever comes first
  batch_size: integer
  micro_batches: integer. The parts of a batch that flow through the stages at the same time (1)
  shuffle: boolean
  optimizer: optimizer
  lr_schedule: schedule
  clip_norm: number
  update: =per_step =per_layer. With per_layer, each layer is updated within the backward pass, which saves memory
  precision: =float32 =bf16. With bf16, products round their factors and activations are saved in half the memory
  pipeline: pipeline
  eval_every: integer. The steps between two evaluations (an epoch)
  mixup: number. Blends pairs of samples, by shares from Beta(mixup, mixup)
  cutmix: number. Pastes a part of one picture into another, by shares from Beta(cutmix, cutmix)
  top_k: integer. For the top-k accuracy (5)
  early_stopping: boolean early_stopping
  keep_best: boolean. End with the weights of the best evaluation
  watch: text. The validation score that early_stopping and keep_best follow (loss)

optimizer:
  lr: number. The learning rate (0.001)
  weight_decay: number
  groups: parameter_group[]. Parameters with a rate or a decay of their own. The last match decides
  types:
    sgd: {momentum: number, dampening: number, nesterov: boolean}
    adam adamw:
      betas: number[]
      eps: number
parameter_group:
  match: text text[]. Patterns of parameter names
  lr: number
  weight_decay: number
schedule:
  warmup_steps: integer
  warmup: number. As a share of the steps
  types:
    constant: {}
    step: {every_steps: integer, every_epochs: integer, gamma: number}
    cosine linear: {min_lr: number}
    one_cycle: {div_factor: number, final_div_factor: number}
    table: {file: text}
pipeline:
  types:
    sync: {}
    async: {aggregate_every: integer}
early_stopping: {patience: integer, min_delta: number}

phase:
  name: text
  losses: loss[]
  train: train
  models: phase_model{}
phase_model: {frozen: *frozen, optimizer: optimizer}

device:
  launch: =local =join =ssh =slurm =browser. How its agent starts. You start one that joins, and a browser opens a page
  host: text text[]. For ssh, the destination, or one for each device of a group
  agent: text. For ssh and slurm, the path of baton-agent there
  options: text[]. Further words for ssh, srun or sbatch
  flags: text[]. Further flags for that agent, such as --data
  threads: integer. The most threads
  memory: text. The most memory, such as 256MiB
  backend: =auto =cpu =eigen =onednn =cuda =cuda-tf32 =cuda-bf16
  gpu: integer. Which GPU, counted from 0
  count: integer. Makes that many devices, NAME-0, NAME-1 and so on
  names: text[]. Makes a device of each name, such as the sites of a federation
  optional: boolean. The run starts without it
  emulate: emulation. Makes it slower than it is
emulation:
  slowdown: number
  bandwidth: text. Such as 50Mbit
  latency: text. One way, such as 5ms

stage:
  device: text
  devices: text text[]. In place of it, the devices or groups that share the stage's micro-batches
  model: text. Which model, if there are several
  until: text. The layer, module, ONNX node or tensor with which it ends
  pinned: boolean. It never moves
  keep_weights: boolean. It is pinned, and its weights stay on its device

links:
  activations: codec
  gradients: codec
  send_changes: boolean. An activation goes as each sample's change since the last epoch
codec:
  types:
    fp32 fp16 bf16 int8 int4: {}
    top_k: {keep: number}

clients:
  scheme: =relay =splitfed_v1 =splitfed_v2 =fedavg =data_parallel
  partition: partition
  rounds: integer. How many there are
  local_epochs: integer. The length of a round, in epochs
  average_every: integer =epoch. The length of a round, in steps
  eval_every: integer. The rounds between two evaluations
  fraction: number. The share of the clients that takes part in a round
  min_clients: integer. The fewest with which a round goes on
  quorum: integer. How many a new run starts with
  deadline: text. The longest that a client may take, such as 30s
  exchange: exchange. How data_parallel sends gradients
  sums: =direct =orchestrator. Where data_parallel takes the mean of the gradients
  proximal: number. FedProx's mu
  control_variates: boolean. SCAFFOLD
  server_optimizer: server_optimizer. FedAvgM, FedAdam, FedYogi or DiLoCo
  aggregate: aggregate. How the clients' weights are combined
  buffer: integer. FedBuff, where a round ends after this many uploads
  control: =none =pooled =alone. What runs in place of the method
  workers: integer. The processes that run all clients
  final_model: boolean. Whether each site gets it
server_optimizer:
  types:
    sgd: {lr: number, weight_decay: number, momentum: number, dampening: number, nesterov: boolean, groups: "parameter_group[]"}
    adam adamw yogi: {lr: number, weight_decay: number, betas: "number[]", eps: number, groups: "parameter_group[]"}
aggregate:
  types:
    mean median supplied: {}
    trimmed_mean: {trim: number}
partition:
  types:
    own even: {}
    dirichlet: {alpha: number, test: =like_train =even}
    shards: {per_client: integer, test: =like_train =even}
exchange:
  types:
    fp32 fp16: {}
    partial: {chunks: integer}
    top_k: {keep: number}
    threshold: {threshold: number}

privacy:
  dp: dp. Differential privacy
  secure_aggregation: boolean secure_aggregation. The orchestrator sees only sums over the clients
secure_aggregation:
  threshold: integer. The fewest clients whose sum is unmasked (over half of a round's)
dp:
  epsilon: number. The budget. With a noise_multiplier too, the run stops when it is spent
  noise_multiplier: number. The noise's deviation, over the clip
  delta: number. The chance that the guarantee fails (1e-5)
  clip: number. The greatest norm of a sample's gradient, or of a client's change (1)
  unit: =sample =client. What is protected
  release_scores: boolean. Score an owner's or held-out data too, though the budget does not cover that (false)

recovery:
  heartbeat_timeout: text. An agent that is silent for this long is lost (5s)
  progress_timeout: text. An agent whose engine finishes no kernel for this long is lost (60s)
  checkpoint_every: integer =auto. In steps
  wait: text. How long to wait for a device that is needed (10m)
fault: {at_step: integer, kill: text, start: text, freeze: text, thaw: text, slow: text, by: number}
