// The readers of an experiment's sections. Each fills its part of the Experiment from `experiment.document`,
// and may rely on those listed before it.
#pragma once

#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

inline constexpr std::string_view kControlSuffix = "-alone";
inline constexpr Range kSlowdowns{.low = 1, .high = 1e4};

inline const Names kWatchKeys = {"early_stopping", "keep_best", "watch"};

/// The version, the seed, and the names of the sections.
void read_header(Experiment& experiment);
void read_devices(Experiment& experiment);
void read_links(Experiment& experiment);
/// Once the clients and the phases are known.
void check_sent_changes(Experiment& experiment);
void read_recovery(Experiment& experiment);
void read_clients(Experiment& experiment);
/// A part of read_clients().
void read_rule(Setting& section, Clients& clients);
void read_data(Experiment& experiment, const std::filesystem::path& folder, const ReadOptions& options);
/// Gives each client its share of data that has no owner.
void deal_to_clients(Experiment& experiment);
/// The last part of read_data(): the transforms of every block.
void read_data_transforms(Experiment& experiment);
/// The phases, with their lengths and batches.
void read_training(Experiment& experiment);
/// The noise, and how long the budget lasts.
void read_privacy(Experiment& experiment);
/// The first follows the clients, and the second the placement.
void read_secure_aggregation(Experiment& experiment);
void pin_secure_stages(Experiment& experiment);
void read_models(Experiment& experiment, const std::filesystem::path& folder);
/// Each phase's losses, frozen weights and optimizers.
void read_objectives(Experiment& experiment, const std::filesystem::path& folder);

/// Reads what of the clients' rule needs the models, and refuses one that their optimizers do not suit.
void complete_rule(Experiment& experiment);
/// Spreads the one optimizer of `optimizers` over all models, and adds the `groups` of its setting.
void read_parameter_groups(const Experiment& experiment, Setting& setting, OptimizerGroups& optimizers);
/// Refuses what would void the guarantee, and makes the training private.
void apply_privacy(Experiment& experiment);
void read_placement(Experiment& experiment);
/// Early stopping, and keeping the best weights.
void read_watch(Experiment& experiment);

void read_faults(Experiment& experiment);

/// The one block of `data`, or those of a vertical split.
std::vector<Setting*> data_blocks(Experiment& experiment);
/// One entry of `models`, before its `frozen` is applied. A moving average is not read this way.
Part read_part(Experiment& experiment, Setting& setting, const std::filesystem::path& folder);
/// The types of the part's inputs, for so many samples, and of its first output for one.
std::map<std::string, TensorType> input_types(const Objective& objective, const Part& part, int64_t samples);
TensorType output_type(const Objective& objective, const Part& part);
/// A phase's entry in `phases`, or the whole document if there are none.
Setting& phase_setting(Experiment& experiment, size_t phase);
/// A key of a model as the phase has it: its own, or else the top level's. Null if neither has one.
Setting* model_key(Experiment& experiment, Setting& phase, const Part& part, const std::string& key);
/// Needs the roles that the weights have in the whole run, so that a group may name what only another phase
/// trains.
void read_optimizers(Experiment& experiment, Training& training, Setting& phase,
                     const std::filesystem::path& folder);
/// The terms of a phase whose parts are joined, with those of the controls and the probes.
void read_losses(Experiment& experiment, Phase& phase, Setting& setting, const std::filesystem::path& folder);
/// The type of the term that an experiment without `losses` has.
std::string usual_loss(const Experiment& experiment);
/// Once the phase's weights have their roles: refuses, or warns of, a term that would train none.
void check_terms_train(Experiment& experiment, const Phase& phase);
/// Whether a model may write the answers that `chat` data lacks. It needs only the document.
bool may_have_writer(Experiment& experiment);
/// Chooses who writes answers in each phase, and makes room for those in the rows' lengths.
void plan_writing(Experiment& experiment);
/// Whether an entry of `models` has `frozen: true`.
bool is_stated_frozen(Setting& model);
/// Marks the terms whose targets can come from a cache, and warns where one is asked for in vain.
void plan_cache(Experiment& experiment, Phase& phase, const std::filesystem::path& folder);

/// Resolves a path against `folder` and writes it back, so that the stored experiment runs from anywhere.
std::filesystem::path read_path(Setting& setting, const std::filesystem::path& folder);

/// Throws unless a device may have this name.
void check_new_name(const std::string& name, const SourceLocation& where);
/// Throws unless the setting names one of the devices.
void check_device_name(const Experiment& experiment, const Setting& name);
/// As check_device_name(), but accepts the clients' group and no single client. Returns whether it is the
/// group.
bool check_holder_name(const Experiment& experiment, const Setting& name);

/// The size of the first micro-batch. Shapes in messages are shown for it.
int64_t example_samples(const Experiment& experiment);

}  // namespace baton
