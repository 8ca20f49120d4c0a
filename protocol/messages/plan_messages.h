// The messages that begin a generation: each device gets a Plan, asks for the Weights that it lacks, and says
// when it is Ready.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "baton/engine/formats/packing.h"
#include "baton/engine/model/answer_counts.h"
#include "baton/protocol/messages/data_messages.h"
#include "baton/protocol/messages/measuring_messages.h"

namespace baton {

/// Little to send again if a link breaks, and still few messages for a large model.
inline constexpr int64_t kPieceBytes = 1 << 20;

/// The devices that run one stage. Most stages have one.
struct Replicas {
  /// The first speaks for all: it reports the metrics, uploads the snapshots, and sends what goes once a
  /// step.
  Names devices;
  /// As a Deal takes them. Empty for a single device.
  Ints speeds;

  bool are_several() const { return devices.size() > 1; }
  /// The one that takes this micro-batch, or all for what comes once a step.
  Names takers_of(const std::vector<Lane>& lanes, int micro_batch) const;
};

struct StageProgram {
  int index = 0;
  /// How many micro-batches may be between their forward and their backward pass at once.
  int in_flight = 1;
  /// One for each shape of step. A RunBatch picks among them.
  std::vector<Graph> graphs;
  /// The frozen weights that are sent and kept in a narrow type. The graphs see them as float32.
  std::map<std::string, DType> narrow_weights;
  /// The device has no room for its large frozen weights, so they stay on its disk.
  bool streams_frozen = false;
  /// Each parameter is updated within the backward pass.
  bool updates_per_layer = false;
  /// The device's place among the stage's Replicas.
  int replica = 0;
  /// What replicas add to the tensors that wait here: its own sums, and inputs from the stages before it.
  int64_t waiting_bytes = 0;

  /// The frozen weights that the graphs read, with the types in which they are stored.
  std::map<std::string, TensorType> stored_frozen_types() const;
};

/// How tensors are compressed between two agents.
struct LinkCodecs {
  Packing activations;
  Packing gradients;
  /// In training, an activation goes as each sample's change, as far as there is room to remember those.
  bool sends_changes = false;

  /// For the tensor of this name. Only activations and external errors are ever compressed.
  Packing packing_for(std::string_view name) const;
};

/// For LinkCodecs::sends_changes: what may be remembered of each link, and of all of one device's.
struct ChangeRoom {
  int64_t link_bytes = 0;
  int64_t device_bytes = 0;
};

/// The checkpoint that a plan starts from.
struct StartState {
  int64_t step = 0;
  /// Of each tensor that the device's stages start with. Any copy with that checksum will do.
  std::map<std::string, uint64_t> checksums;
  /// Those of them that the device must find on its own disk, because they never left it.
  Names stored;
  /// The stages whose state stays on their device.
  std::vector<int> keeping_stages;
  /// Tells apart the runs that share a token; empty for the run that made the token.
  std::string lineage;
};

/// What the orchestrator holds of a device's snapshot whose upload broke. The run comes to that step again
/// with the same bits, and the device then sends only the rest.
struct BrokenUpload {
  int64_t step = 0;
  /// As in the Weights that came.
  std::vector<uint64_t> checksums;
};

/// A device in a run without clients, or a spare.
struct PipelineRole {
  /// Above 1 in the asynchronous pipeline: the device has this many copies of its stages, which take the
  /// steps in turn and share the optimizer's state. Each holds the weights that its step began with.
  int versions = 1;
  /// Whether the device has the room to keep its own snapshots, and a neighbour's.
  bool keeps_copies = false;
  /// The device that gets replicas of its snapshots, if any.
  std::string replica_to;
};

/// What is added to each gradient of the weights that are averaged, to keep clients from drifting apart.
struct DriftCorrection {
  /// FedProx's mu. It multiplies the distance from the weights with which the client's turn began, which are
  /// those after the last LoadState.
  double proximal = 0;
  /// For SCAFFOLD: each turn's LoadState brings a correction for each parameter.
  bool has_variates = false;

  bool is_on() const { return proximal > 0 || has_variates; }
};

/// One of many devices that run the same stages, each on its own samples.
struct ClientRole {
  /// Set if a batch updates nothing, because the clients' gradients are averaged first. They are uploaded in
  /// this form.
  std::optional<Packing> exchange;
  /// They go to the other clients instead, with a ShareMean.
  bool shares_means = false;
};

/// A device that runs the stages which the clients have in common.
struct ServerRole {
  /// The stages that run on the clients that an order names, whatever Plan::replicas says.
  std::vector<int> client_stages;
  /// Where the server has a copy of its stages for each client: the graphs that each copy needs. Empty if the
  /// clients take turns on one copy.
  std::vector<std::vector<int>> copies;
  /// As in ClientRole. If it is set, the copies share their state.
  std::optional<Packing> exchange;
};

/// One device's share of a generation. A spare's plan has no stages.
struct Plan {
  uint64_t seed = 0;
  OptimizerGroups optimizers;
  double clip_norm = 0;
  Resources resources;
  /// The devices of every stage, also of those that run elsewhere.
  std::vector<Replicas> replicas;
  /// The stages that run here.
  std::vector<StageProgram> stages;
  /// The stages that have state to update. Only they exchange Norms, so the others can work ahead.
  std::vector<int> updating_stages;
  std::vector<Peer> peers;
  LinkCodecs codecs;
  StartState start;
  BrokenUpload broken_upload;
  /// The size of the pieces of its snapshots.
  int64_t piece_bytes = kPieceBytes;
  /// Set for a device that owns data.
  std::optional<Feeding> feeding;
  std::variant<PipelineRole, ClientRole, ServerRole> role;
  /// See OrderDone.
  bool reports_checksums = false;
  DriftCorrection correction;
  /// The results, by name, that leave only as counts, with the last batch of an evaluation.
  std::map<std::string, AnswerCounts> counted;
  /// With differential privacy: the deviation of the noise that each gradient gets.
  double gradient_noise = 0;
  /// With secure aggregation: no client's own weights or optimizer state may leave the device.
  bool sums_securely = false;
  ChangeRoom change_room;

  /// Whether it names this device for just the stages that it gives it. The owner's rules rely on that.
  bool is_for(const std::string& device) const;
  /// A client's or a server's `exchange`.
  std::optional<Packing> exchange() const;
  /// A client's `shares_means`; false in the other roles.
  bool shares_means() const;
  /// A pipeline device's `versions`; 1 in the other roles.
  int versions() const;
  /// A pipeline device's `keeps_copies`. With clients the orchestrator makes the checkpoints, so it is false.
  bool keeps_copies() const;
};

/// The answer to a Plan: the tensors of which the agent has no copy.
struct Need {
  Names names;
  /// Of some of them: how much it has from a transfer that broke.
  std::map<std::string, int64_t> held_bytes;
};

/// A tensor of state as it was after `step`: to an agent that needs it, or from one as a part of a snapshot.
struct Weight {
  /// Where a piece lies in its tensor. See pieces.h.
  struct Place {
    TensorType whole;
    int64_t offset = 0;
  };

  std::string name;
  Tensor value;
  int64_t step = 0;
  /// For a neighbour to keep. It yields to other traffic, and to a newer replica.
  bool replica = false;
  /// Set if `value` is only a piece of the tensor, as bytes.
  std::optional<Place> place;
  /// In a snapshot: of the name, the offset and the value.
  uint64_t checksum = 0;
  /// In a snapshot: `value` is left empty, because the orchestrator holds the one with this checksum.
  bool is_held = false;
};

/// For Ready::arithmetic: that of a browser whose operator cases have other bits than the pinned ones.
inline constexpr const char* kUnknownArithmetic = "a browser's own arithmetic";

/// The stages are compiled and have their weights.
struct Ready {
  std::string backend;
  int threads = 0;
  int64_t planned_bytes = 0;  ///< for the stages
  std::string processor;      ///< as Backend::processor gives it
  /// For the whole process, as its limit counts it.
  int64_t planned_peak_bytes = 0;
  /// As Backend::arithmetic gives it.
  std::string arithmetic;
};

}  // namespace baton
