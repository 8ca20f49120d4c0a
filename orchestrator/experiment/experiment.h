// An experiment, read and checked: everything that a run needs and that can be known before any agent starts.
// docs/experiment.md is the reference for the file.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "baton/engine/base/setting.h"
#include "baton/engine/data/supplied.h"
#include "baton/engine/model/answer_writing.h"
#include "baton/engine/model/completion.h"
#include "baton/engine/optim/optimizer.h"
#include "baton/engine/optim/schedule.h"
#include "baton/engine/samples/batches.h"
#include "baton/orchestrator/experiment/clients.h"
#include "baton/orchestrator/experiment/privacy.h"
#include "baton/orchestrator/hub/repository.h"
#include "baton/protocol/messages/messages.h"

namespace baton {

struct Training {
  /// With clients, it has their `epoch_samples`.
  Batching batching;
  int64_t steps = 0;
  int64_t micro_batches = 1;
  bool shuffle = true;
  /// Each part has one optimizer and one learning-rate schedule.
  OptimizerGroups optimizers;
  std::vector<Schedule> schedules;
  double clip_norm = 0;
  /// Each layer is updated as soon as its gradient is there, so the gradients share their memory.
  bool updates_per_layer = false;
  /// Steps overlap, and each stage updates by itself.
  bool is_async = false;
  /// The steps between two weight aggregations; 0 for none.
  int64_t aggregate_every = 0;
  /// The steps between two evaluations; 0 for an epoch.
  int64_t evaluate_every = 0;
};

/// Where a phase holds the targets that its teachers give.
struct CachePlace {
  /// It is too large for memory.
  bool spills = false;
  /// Where it stays for other runs. Empty if it does not.
  std::filesystem::path folder;
  /// What all caches there may take together.
  int64_t folder_bytes = 0;
};

/// A stretch of the run with its own losses, frozen weights and optimizers.
struct Phase {
  std::string name;
  /// The steps and epochs of the phases before it.
  int64_t earlier_steps = 0;
  int64_t earlier_epochs = 0;
  Training training;
  Objective objective;
  /// The parts that it trains, without controls and averages. The first is the one whose figures head the
  /// logs.
  Names students;
  CachePlace cache;
  /// Of the answers that the data lacks, and of those of the steps that are on policy. Null if there are
  /// none.
  std::shared_ptr<const AnswerWriter> teacher_writer;
  std::shared_ptr<const AnswerWriter> student_writer;
  double on_policy_share = 0;

  /// Each phase has its own seed, since each counts its epochs from 1. So has each client.
  uint64_t shuffle_seed(uint64_t seed, int64_t client = 0) const {
    return seed + (static_cast<uint64_t>(earlier_epochs) << 32U) + (static_cast<uint64_t>(client) << 52U);
  }
  /// Whether the student writes the answers of this step of the phase, from 1. Such steps are evenly apart.
  bool is_on_policy(int64_t step) const {
    const auto among = [&](int64_t steps) {
      return static_cast<int64_t>(static_cast<double>(steps) * on_policy_share);
    };
    return among(step) > among(step - 1);
  }
  int64_t last_step() const { return earlier_steps + training.steps; }
  int64_t epochs() const { return training.batching.epoch_of(training.steps); }
};

/// Follows one score of the last phase's first student on the validation data.
struct Watch {
  std::string score;
  /// The evaluations in a row without a gain of over `min_delta` after which training stops; 0 for never.
  int64_t patience = 0;
  double min_delta = 0;
  bool keeps_best = false;

  bool wants_high() const {
    return score != "loss" && score != "mean_absolute_error" && score != "perplexity";
  }
};

struct Device {
  enum class Launch : uint8_t { local, join, ssh, slurm, browser };
  /// For ssh and Slurm, apart from the flags, which a local agent has too.
  struct Remote {
    std::string host;
    /// The program there; empty for the usual one.
    std::string agent;
    /// Further words for the launcher, and for the agent.
    Names options;
    Names flags;
  };

  std::string name;
  Launch launch = Launch::local;
  int threads = 0;
  int64_t memory_bytes = 0;
  std::string backend = "auto";
  SourceLocation where;
  /// The run starts without waiting for it.
  bool optional = false;
  /// For a local agent: the folders of the data that it owns.
  std::set<std::filesystem::path> data_folders;
  /// For a local agent that owns pictures: the text of the CheckedPictures from reading them here. Else null.
  std::shared_ptr<const std::string> checked_pictures;
  /// The entry with a `count` that it comes from, if any.
  std::string group;
  Emulation emulation;
  Remote remote;

  Resources resources() const {
    return {.threads = threads, .memory_bytes = memory_bytes, .backend = backend};
  }
  bool is_local() const { return launch == Launch::local; }
  bool is_browser() const { return launch == Launch::browser; }
  /// Someone starts its agent by hand, or opens its page.
  bool joins() const { return launch == Launch::join || is_browser(); }
};

/// A stage runs from the end of the one before it up to, but without, position `end`.
struct PlacedStage {
  std::string device;
  int end = 0;
  bool pinned = false;
  bool keeps_weights = false;
  /// Each client runs it, and `device` names their group.
  bool on_clients = false;

  /// For a replicated stage: its devices after the first.
  Names others;

  Names devices() const;
  /// There must be at least one.
  void set_devices(const Names& all);
  bool runs_on(const std::string& name) const;
  bool operator==(const PlacedStage&) const = default;
};
using Placement = std::vector<PlacedStage>;

bool has_stage(const Placement& placement, const std::string& device);

struct Recovery {
  int64_t heartbeat_timeout_ms = 0;
  int64_t progress_timeout_ms = 0;
  /// How long to wait for a device that the run cannot do without.
  int64_t wait_ms = 0;
  /// Whether that also limits the wait for the first join.
  bool wait_is_stated = false;
  /// In steps; 0 to follow the measured cost.
  int64_t checkpoint_every = 0;
};

/// A scripted fault.
struct Fault {
  enum class Action : uint8_t { kill, start, freeze, thaw, slow };
  int64_t step = 0;
  Action action = Action::kill;
  std::string device;
  /// For `slow`: the factor on its emulated slowdown from then on.
  double by = 1;
};

/// A block of data that stays on a device.
struct OwnedBlock {
  std::string device;
  Describe request;
  uint64_t checksum = 0;
  /// Its fields that must not leave.
  std::set<std::string> kept_fields;
  /// Its rows that all parties have. Empty if it is the only block.
  BySource<Ints> rows;
  SourceLocation where;
  /// The name that its fields and the placement know it by: the device's, or for a client its group's.
  std::string holder;
  /// Changes when the training data comes to code tables, classes or characters differently.
  uint64_t coding = 0;
  std::set<std::string> fields_of_probabilities;
  /// As its description has them.
  BySource<Ints> lengths;

  /// What it has sent of its data before training, beside shapes and checksums.
  struct Told {
    int64_t survey_bytes = 0;
    /// They are blinded.
    int64_t ids = 0;
  };
  Told told;
  /// A site that has yet to come has only its request, and the fields that all sites keep.
  bool is_described = true;
  /// Of a lone owner. Clients have their own setting.
  bool gets_final_model = false;
};

/// A client's number of training samples, in the draws after so many.
struct ClientSize {
  int64_t samples = 0;
  int64_t after_draws = 0;
};

/// How fields are made, as far as that is settled before the data is read.
struct Agreement {
  /// What the imported models were trained with, and what is pooled from the owners' surveys.
  Preparation fields;
  /// A run that release 0.1 began goes on by its rules: imported models are not fitted to the data, pictures
  /// have 8 bits, and a small client's batches come first in an epoch.
  bool is_of_first_release = false;
  /// It comes from the run's folder, so nothing is asked of models or owners again.
  bool is_stored = false;
  /// The commit of each model on the hub, by its name as it is written.
  std::map<std::string, std::string> revisions;
  /// As in Clients; 0 for a new run, or one that an earlier release began.
  int64_t epoch_samples = 0;
  /// A run that release 0.1 began deals its test data evenly, whatever the partition.
  bool deals_tests_evenly = false;
  /// Under DP-SGD: by client, all the sizes that it has had. A new one counts after the `draws` of the run's
  /// DrawRecord.
  std::map<std::string, std::vector<ClientSize>> client_sizes;
  int64_t draws = 0;
};

struct Experiment {
  /// The file with every default filled in and every path made absolute.
  Setting document;
  uint64_t seed = 0;
  /// What the phases share. Its data is the training data, and it has no losses. A weight has the role that
  /// it has in the phases that train it, and is frozen if none does.
  Objective objective;
  Dataset test;
  Dataset validation;
  std::optional<Watch> watch;
  std::vector<OwnedBlock> owned;
  Agreement agreement;
  /// The ids of a prediction's samples, if they are matched by those.
  Names sample_ids;
  /// For a prediction whose answers stay with an owner: that device, and the table that it writes.
  std::optional<std::pair<std::string, AnswerFile>> kept_answers;
  std::optional<Clients> clients;
  std::optional<DifferentialPrivacy> dp;
  /// The data sets that a training run does not evaluate.
  BySource<bool> withholds_scores{};
  /// There is at least one.
  std::vector<Phase> phases;
  std::vector<Device> devices;
  /// Empty if the file leaves it to the planner.
  Placement placement;
  /// The planner gives each device an equal share of the operations, whether or not that is the fastest.
  bool splits_evenly = false;
  LinkCodecs codecs;
  Recovery recovery;
  /// In the order of their steps.
  std::vector<Fault> faults;
  std::vector<Warning> warnings;
  /// Set if it is to generate text.
  std::optional<Completion> completion;
  /// For the readers of its sections. May be empty.
  DownloadWatcher on_download;

  const Dataset& data(Source source) const {
    return source == kTraining ? objective.data : (source == kTest ? test : validation);
  }
  Dataset& data(Source source) {
    return source == kTraining ? objective.data : (source == kTest ? test : validation);
  }
  const Device& device(std::string_view name) const;
  /// Whether the device runs the clients' stages: it is a client, or a worker.
  bool is_in_group(std::string_view name) const { return clients && clients->seat_of(name).has_value(); }
  /// The devices that get the final model.
  Names model_receivers() const;
  /// The device that has an owner's files. For a client that workers run, the first worker stands for all.
  const Device& host_of(std::string_view owner) const;
  /// Whether Baton starts all owners' agents on this machine, so that they have no secret from it.
  bool are_owners_local() const;
  bool protects_samples() const { return dp && dp->is_of_samples(); }
  /// Not where each client trains alone.
  bool has_common_model() const { return !clients || clients->control != Clients::Control::alone; }
  /// Whether a device or a link is made slower than it is, at any time.
  bool is_emulated(std::string_view name) const;
  bool is_emulated() const;
  Emulation link_emulation(const Party& a, const Party& b) const;
  /// The threads of an agent that Baton starts.
  int local_threads(const Device& local) const;
  int64_t steps() const { return phases.back().last_step(); }
};

/// What owners on other machines have said of their data, by device.
using Descriptions = std::map<std::string, Description>;

/// How a run has prepared its data, for whatever opens its folder again.
struct StoredPreparation {
  Agreement agreement;
  /// Of all fields.
  Preparation encodings;
};

/// Reading asks no device: what it must know of other machines is given to it. It needs the network only for
/// a pretrained model that is not in the cache.
struct ReadOptions {
  /// The answers to the questions of the experiment's Outline.
  Descriptions descriptions;
  /// Called before each data file is opened. It may throw, to cancel the reading.
  std::function<void()> before_each_file = [] {};
  std::optional<StoredPreparation> stored;
  DownloadWatcher on_download;
  Supplies supplies;
  /// For `clients.aggregate: supplied`.
  UserRule rule;
};

/// The YAML file with each KEY=VALUE applied.
Setting load_document(const std::filesystem::path& file, const Names& overrides);
/// Relative paths in `document` start at `folder`.
Experiment read_experiment(Setting document, const std::filesystem::path& folder,
                           const ReadOptions& options = {});
Experiment load_experiment(const std::filesystem::path& file, const Names& overrides = {},
                           const ReadOptions& options = {});

}  // namespace baton
