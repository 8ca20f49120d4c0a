# Baton's wire format. messages.h and frames.h say what each field means.
# It is never stored. Append fields with higher ordinals; any other change needs a new kProtocolVersion.
# Where a party is named, the empty text is the orchestrator.
@0xd3b1a7c45e92f068;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("baton::wire");

struct Frame {
  version @0 :UInt16;
  union {
    greeting @1 :Void;
    whole @2 :Void;
    chunk @3 :Chunk;
    credit @4 :UInt64;
    relay @5 :Text;
    ringOffer @7 :RingOffer;
    ringAnswer @8 :RingAnswer;
  }
  stream @6 :UInt64;
}

struct Chunk {
  number @0 :UInt64;
  headerBytes @1 :UInt64;
  payloadBytes @2 :UInt64;
  sharedBytes @3 :UInt32;
}

struct RingAnswer {
  name @0 :Text;
  isOpened @1 :Bool;
}

struct RingOffer {
  process @0 :Int32;
  descriptor @1 :Int32;
  name @2 :Text;
}

struct Envelope {
  run @0 :UInt64;
  generation @1 :Int64;
  union {
    hello @2 :Hello;
    welcome @3 :Welcome;
    heartbeat @4 :Heartbeat;
    plan @5 :Plan;
    weight @6 :Weight;
    ready @7 :Ready;
    order @8 :Order;
    tensor @9 :TensorValue;
    norms @10 :Norms;
    orderDone @11 :OrderDone;
    need @12 :Need;
    snapshot @13 :Snapshot;
    linkLost @14 :LinkName;
    failure @15 :Failure;
    stop @16 :Text;
    reconnect @17 :Void;
    describe @18 :Describe;
    description @19 :List(SourceDescription);
    abandon @20 :List(Int64);
    emulation @21 :Emulation;
    probe @22 :Probe;
    profile @23 :Profile;
    measureLinks @24 :List(Text);
    ping @25 :Int64;
    pong @26 :Pong;
    linkReport @27 :List(LinkSpeed);
    addPeer @28 :Peer;
    peerAdded @29 :LinkName;
    siteFile @31 :SiteFile;
    modelKept @32 :Void;
  }
  session @30 :UInt64;
}

struct Hello {
  name @0 :Text;
  secret @1 :Data;
  pid @2 :Int64;
  port @3 :UInt16;
  session @4 :UInt64;
  memoryBytes @5 :Int64;
  diskBytes @6 :Int64;
}

struct Welcome {
  heartbeatTimeoutMs @0 :Int64;
  session @1 :UInt64;
  patienceMs @2 :Int64;
}

struct Usage {
  sentBytes @0 :Int64;
  receivedBytes @1 :Int64;
  relayedBytes @2 :Int64;
  peakRssBytes @3 :Int64;
  chunks @4 :Int64;
  rssBytes @5 :Int64;
  computingS @6 :Float64;
  sendingS @7 :Float64;
  sensors @8 :List(NamedNumber);
  roundTripsS @9 :List(NamedNumber);
}

struct Heartbeat {
  usage @0 :Usage;
  work @1 :Int64;
  busy @2 :Bool;
  leaving @3 :Bool;
  awaitsOwner @4 :Bool;
  standing @5 :Standing;
}

struct Standing {
  layers @0 :Text;
  step @1 :Int64;
  steps @2 :Int64;
  hasLoss @3 :Bool;
  loss @4 :Float64;
}

struct Snapshot {
  step @0 :Int64;
  tensors @1 :Int64;
  usage @2 :Usage;
  crossings @3 :List(Crossing);
}

struct Crossing {
  to @0 :Text;
  name @1 :Text;
  tensors @2 :Int64;
  bytes @3 :Int64;
}

struct Packing {
  kind @0 :UInt8;
  amount @1 :Float64;
}

struct NamedChecksum {
  name @0 :Text;
  value @1 :UInt64;
}

struct Resources {
  threads @0 :Int32;
  memoryBytes @1 :Int64;
  backend @2 :Text;
}

struct StartState {
  step @0 :Int64;
  checksums @1 :List(NamedChecksum);
  stored @2 :List(Text);
  keepingStages @3 :List(Int32);
  lineage @4 :Text;
}

struct PipelineRole {
  versions @0 :Int32 = 1;
  keepsCopies @1 :Bool;
  replicaTo @2 :Text;
}

struct ClientRole {
  exchange @0 :Packing;
  sharesMeans @1 :Bool;
}

struct ServerRole {
  clientStages @0 :List(Int32);
  copies @1 :List(List(Int32));
  exchange @2 :Packing;
}

struct Plan {
  seed @0 :UInt64;
  optimizers @1 :List(Optimizer);
  clipNorm @2 :Float64;
  resources @3 :Resources;
  replicas @4 :List(Replicas);
  stages @5 :List(StageProgram);
  updatingStages @6 :List(Int32);
  peers @7 :List(Peer);
  activations @8 :Packing;
  gradients @9 :Packing;
  start @10 :StartState;
  feeding @11 :Feeding;
  union {
    pipeline @12 :PipelineRole;
    client @13 :ClientRole;
    server @14 :ServerRole;
  }
  brokenUploadStep @15 :Int64;
  brokenUploadChecksums @16 :List(UInt64);
  pieceBytes @17 :Int64;
  reportsChecksums @18 :Bool;
  proximal @19 :Float64;
  hasVariates @20 :Bool;
  counted @21 :List(Counted);
  gradientNoise @22 :Float64;
  sumsSecurely @23 :Bool;
  sendsChanges @24 :Bool;
  changeLinkBytes @25 :Int64;
  changeDeviceBytes @26 :Int64;

  struct Replicas {
    devices @0 :List(Text);
    speeds @1 :List(Int64);
  }

  struct Counted {
    name @0 :Text;
    classes @1 :Int64;
    itemsPerSample @2 :Int64;
    listedScores @3 :Int64;
  }
}

struct Optimizer {
  kind @0 :UInt8;
  weightDecay @1 :Float64;
  momentum @2 :Float64;
  dampening @3 :Float64;
  nesterov @4 :Bool;
  beta1 @5 :Float64;
  beta2 @6 :Float64;
  epsilon @7 :Float64;
  prefix @8 :Text;
  parameters @9 :List(Text);
}

struct StageProgram {
  index @0 :Int32;
  inFlight @1 :Int32;
  graphs @2 :List(Graph);
  narrowWeights @3 :List(NarrowWeight);
  streamsFrozen @4 :Bool;
  updatesPerLayer @5 :Bool;
  replica @6 :Int32;
  waitingBytes @7 :Int64;

  struct NarrowWeight {
    name @0 :Text;
    dtype @1 :UInt8;
  }
}

struct Peer {
  name @0 :Text;
  key @1 :Text;
  address @2 :Text;
  emulation @3 :Emulation;
  link @4 :UInt64;
}

struct LinkName {
  peer @0 :Text;
  link @1 :UInt64;
}

struct TensorType {
  dtype @0 :UInt8;
  shape @1 :List(Int64);
}

# Tensors are numbered in the order in which they appear: first the sources, then each node's outputs.
struct Graph {
  struct Lane {
    samples @0 :Int64;
    microBatches @1 :Int32;
  }
  struct Source {
    name @0 :Text;
    type @1 :TensorType;
    role @2 :UInt8;
    lane @3 :Int32;
    ready @4 :UInt8;
    value @5 :Data;
  }
  struct Attribute {
    name @0 :Text;
    union {
      integer @1 :Int64;
      real @2 :Float32;
      text @3 :Text;
      integers @4 :List(Int64);
    }
  }
  struct Node {
    primitive @0 :Text;
    attributes @1 :List(Attribute);
    inputs @2 :List(Int32);
    lane @3 :Int32;
    pass @4 :UInt8;
    position @5 :Int32;
  }
  struct Output {
    kind @0 :UInt8;
    name @1 :Text;
    tensor @2 :Int32;
    stage @3 :Int32;
    bucket @4 :UInt16;
  }
  lanes @0 :List(Lane);
  sources @1 :List(Source);
  nodes @2 :List(Node);
  outputs @3 :List(Output);
}

# The elements of a Weight or a TensorValue follow the message, as its payload.
struct Weight {
  name @0 :Text;
  type @1 :TensorType;
  step @2 :Int64;
  replica @3 :Bool;
  place @4 :Place;
  checksum @5 :UInt64;
  isHeld @6 :Bool;

  struct Place {
    whole @0 :TensorType;
    offset @1 :Int64;
  }
}

struct Need {
  names @0 :List(Text);
  held @1 :List(Held);

  struct Held {
    name @0 :Text;
    bytes @1 :Int64;
  }
}

struct TensorValue {
  sequence @0 :Int64;
  stage @1 :Int32;
  microBatch @2 :Int32;
  name @3 :Text;
  type @4 :TensorType;
  isState @5 :Bool;
}

struct Ready {
  backend @0 :Text;
  threads @1 :Int32;
  plannedBytes @2 :Int64;
  processor @3 :Text;
  plannedPeakBytes @4 :Int64;
  arithmetic @5 :Text;
}

struct Update {
  rates @0 :List(Float64);
  aggregates @1 :Bool;
}

struct RunBatch {
  graph @0 :Int32;
  source @1 :UInt8;
  number @2 :Int64;
  firstSample @3 :Int64;
  weights @4 :List(Float64);
  update @5 :Update;
  share @6 :Int32;
  isLast @7 :Bool;
  samples @8 :List(Int64);
  draw @9 :UInt64;
}

struct LoadState {
  tensors @0 :Int64;
  cleared @1 :List(Text);
}

struct ApplyMean {
  update @0 :Update;
  shares @1 :List(Float64);
  tensors @2 :Int64;
  factor @3 :Float64 = 1;
}

struct SumStep {
  struct Part {
    client @0 :UInt16;
    bytes @1 :Data;
  }
  kind @0 :UInt8;
  attempt @1 :UInt64;
  firstStep @2 :Int64;
  client @3 :UInt16;
  threshold @4 :UInt16;
  keys @5 :List(Part);
  sealed @6 :List(Part);
  survivors @7 :List(Int32);
  weight @8 :Float64;
  clipNorm @9 :Float64;
}

struct ShareMean {
  counts @0 :List(Float64);
  samples @1 :List(Float64);
  factor @2 :Float64;
}

struct Order {
  sequence @0 :Int64;
  step @1 :Int64;
  union {
    runBatch @2 :RunBatch;
    loadState @3 :LoadState;
    uploadState @4 :List(Text);
    applyMean @5 :ApplyMean;
    keepState @16 :List(Text);
    sumStep @17 :SumStep;
    uploadMean @18 :List(Float64);
    shareMean @19 :ShareMean;
  }
  clients @6 :List(Text);
  copy @7 :Int32;
  after @8 :Int64;
  behind @9 :Int64;
  oldestOpen @10 :Int64;
  snapshot @11 :Bool;
  settledStep @12 :Int64;
  retainedStep @13 :Int64;
  profiles @14 :Bool;
  traces @15 :Bool;
}

struct NamedNumber {
  name @0 :Text;
  value @1 :Float64;
}

struct Norms {
  sequence @0 :Int64;
  stage @1 :Int32;
  squared @2 :List(NamedNumber);
}

struct Span {
  name @0 :Text;
  stage @1 :Int32;
  microBatch @2 :Int32;
  startS @3 :Float64;
  seconds @4 :Float64;
}

struct Pong {
  number @0 :Int64;
  timeMs @1 :Float64;
}

struct OrderDone {
  sequence @0 :Int64;
  metrics @1 :List(NamedNumber);
  gradientNorm @2 :Float64;
  results @3 :Int64;
  crossings @4 :List(Crossing);
  busyS @5 :Float64;
  seconds @6 :List(NamedNumber);
  spans @7 :List(Span);
  nonFinite @8 :NonFinite;
  operations @9 :List(NamedNumber);
  bytes @10 :List(NamedNumber);
  checksums @11 :List(NamedNumber);
}

struct NonFinite {
  tensor @0 :Text;
  position @1 :Int32;
  primitive @2 :Text;
  isBackward @3 :Bool;
}

struct Failure {
  code @0 :UInt8;
  message @1 :Text;
  isFinal @2 :Bool;
}

struct Describe {
  struct Entry {
    path @0 :Text;
    value @1 :Text;
  }
  block @0 :List(Entry);
  seed @1 :UInt64;
  client @2 :Int32 = -1;
  clients @3 :Int32 = 1;
  alpha @4 :Float64;
  shuffle @5 :Bool;
  preparation @6 :Text;
  surveys @7 :Bool;
  shards @8 :Int32;
  dealsTestsAlike @9 :Bool;
  poolsTraining @10 :Bool;
  points @11 :Data;
  sum @12 :SumStep;
}

struct SourceDescription {
  struct Field {
    name @0 :Text;
    type @1 :TensorType;
    pictures @2 :Bool;
    checksum @3 :UInt64;
    vocabulary @4 :UInt64;
    hasProbabilities @5 :Bool;
  }
  fields @0 :List(Field);
  ids @1 :List(UInt64);
  skipped @2 :Int64;
  looseIds @3 :List(UInt64);
  spelledIds @4 :List(Text);
  survey @5 :Text;
  lengths @6 :List(Int64);
  points @7 :Data;
  sumAnswer @8 :Data;
}

struct Feeding {
  struct Route {
    graph @0 :Int32;
    stage @1 :Int32;
    lane @2 :Int32;
    name @3 :Text;
    length @4 :Int64;
  }
  struct Term {
    place @0 :Int32;
    name @1 :Text;
    kind @2 :UInt8;
    itemField @3 :Text;
    skippedValue @4 :Int64;
    itemsPerSample @5 :Int64;
    classes @6 :Int64;
    takesLabels @7 :Bool;
    isBinary @8 :Bool;
    classWeights @9 :List(Float32);
  }
  struct Share {
    request @0 :Describe;
    checksum @1 :UInt64;
    shuffleSeed @2 :UInt64;
  }
  struct AnswerFile {
    name @0 :Text;
    result @1 :Text;
    task @2 :Text;
    classes @3 :List(Text);
    hasSeveralLabels @4 :Bool;
  }
  shares @0 :List(Share);
  trainRows @1 :List(Int64);
  testRows @2 :List(Int64);
  validationRows @3 :List(Int64);
  batchSize @4 :Int64;
  shuffle @5 :Bool;
  routes @6 :List(Route);
  terms @7 :List(Term);
  answers @8 :AnswerFile;
  drawsLots @9 :Bool;
  givenSecret @10 :Data;
  partnerKey @11 :Text;
}

# Its content is the payload.
struct SiteFile {
  name @0 :Text;
  type @1 :TensorType;
  files @2 :Int64;
  lineage @3 :Text;
  keptStep @4 :Int64;
  keptPrefix @5 :Text;
  keptChecksums @6 :List(NamedChecksum);
  dataRequest @7 :Describe;
  dataChecksum @8 :UInt64;
}

struct Emulation {
  slowdown @0 :Float64 = 1;
  bytesPerS @1 :Float64;
  latencyMs @2 :Float64;
}

struct Probe {
  kernels @0 :Graph;
  optimizers @1 :List(Optimizer);
  resources @2 :Resources;
  peers @3 :List(Peer);
}

struct Profile {
  backend @0 :Text;
  threads @1 :Int32;
  seconds @2 :List(Float64);
  updateS @3 :Float64;
  pace @4 :Float64;
  lacks @5 :List(Text);
  freeBytes @6 :Int64;
  cpuFreeBytes @7 :Int64;
}

struct LinkSpeed {
  party @0 :Text;
  bytesPerS @1 :Float64;
  latencyS @2 :Float64;
}
