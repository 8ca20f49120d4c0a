#include "baton/orchestrator/experiment/trained.h"

#include <algorithm>

#include "baton/engine/base/checksum.h"
#include "baton/engine/formats/narrow_weights.h"
#include "baton/engine/formats/safetensors.h"
#include "baton/engine/formats/shallow_json.h"
#include "baton/engine/pretrained/decoder.h"
#include "baton/orchestrator/checkpoints/store.h"
#include "baton/orchestrator/experiment/sections.h"
#include "baton/orchestrator/experiment/sources.h"
#include "baton/orchestrator/experiment/yaml.h"

namespace baton {
namespace {

std::filesystem::path weights_file(const TrainedRun& run, const std::string& model) {
  return run.folder / (model + ".safetensors");
}

Checkpoint last_checkpoint(const TrainedRun& run) {
  FolderDisk disk(run.folder / "checkpoints");
  std::vector<Warning> ignored;
  return CheckpointStore(disk).load(ignored).value_or(Checkpoint{});
}

bool is_stored(const TrainedRun& run, const std::string& model) {
  std::error_code ignored;
  return std::filesystem::exists(weights_file(run, model), ignored);
}

void require_run_folder(const TrainedRun& run) {
  if (std::error_code ignored; !std::filesystem::exists(run.folder / "experiment.yaml", ignored)) {
    throw error(Code::usage, "{} is no run folder: it has no experiment.yaml", run.folder.string())
        .hint("name the --out folder of a run");
  }
}

/// A run that was made longer still has the weights with which it finished before.
bool has_final_summary(const TrainedRun& run) {
  std::error_code ignored;
  const std::filesystem::path file = run.folder / "summary.json";
  return std::filesystem::exists(file, ignored) && read_json_file(file).value("status", "") == "finished";
}

/// Empty if the run's final weights are to be taken.
Checkpoint unfinished_state(const TrainedRun& run) {
  require_run_folder(run);
  const bool has_weights = std::ranges::all_of(
      read_sources(run.folder).students, [&](const std::string& student) { return is_stored(run, student); });
  if (has_weights && (run.needs_final_weights || has_final_summary(run))) return {};
  if (run.needs_final_weights)
    throw error(Code::usage, "the run in {} has not finished", run.folder.string())
        .hint("finish it with --resume, or export its newest checkpoint and name that");
  Checkpoint last = last_checkpoint(run);
  if (last.state.empty() && !has_weights)
    throw error(Code::usage, "the run in {} has not finished, and has no checkpoint yet",
                run.folder.string());
  return last;
}

Setting read_document(const TrainedRun& run, const Names& overrides = {}) {
  require_run_folder(run);
  Setting document = load_yaml(run.folder / "experiment.yaml");
  Setting* clients = document.find("clients");
  if (const Setting* control = clients == nullptr ? nullptr : clients->find("control");
      control != nullptr && control->text() == "alone")
    throw error(Code::usage, "in the run in {} each client trained alone, so it has no one model",
                run.folder.string())
        .hint("its summary has each client's scores, and its last checkpoint their weights, as NAME@CLIENT");
  for (Setting& model : document.at("models").entries()) {
    // The run's own weights replace all of the initial ones, unless it stored only adapters.
    if (is_stored(run, model.key()) && model.find("lora") == nullptr && model.find("weights") != nullptr)
      model.set("weights", {});
  }
  for (const std::string& assignment : overrides) apply_override(document, assignment);
  return document;
}

void check_sources(const TrainedRun& run, const Experiment& experiment) {
  const Sources recorded = read_sources(run.folder);
  for (const auto& [name, sum] : sources_of(experiment).checksums) {
    const auto found = recorded.checksums.find(name);
    if (!name.starts_with("models.") || found == recorded.checksums.end() || found->second == sum) continue;
    const Part& part = *experiment.objective.find_part(
        name.substr(name.find('.') + 1, name.rfind('.') - name.find('.') - 1));
    if (name.ends_with(".frozen") && is_stored(run, part.name)) continue;
    std::string what = fmt::format("the frozen weights of '{}' have", part.name);
    if (name.ends_with(".onnx")) what = part.onnx_file.string() + " has";
    if (name.ends_with(".config")) what = fmt::format("the config.json of '{}' has", part.name);
    throw error(Code::data, "{} changed since the run in {}", what, run.folder.string())
        .hint("the run's weights fit only the files that it was trained from");
  }
}

/// An owner that has kept its statistics or classes works them out again from its training data, which must
/// not have changed in that.
void check_coding(const TrainedRun& run, const Experiment& experiment) {
  const Sources recorded = read_sources(run.folder);
  const auto is_private = [&](const Field& field) {
    const Encoding& encoding = field.encoding;
    return encoding.has_own_statistics ||
           (!experiment.agreement.fields.contains(field.name) && encoding.names.empty());
  };
  if (std::ranges::none_of(experiment.objective.data.fields, is_private)) return;
  for (const auto& [name, sum] : sources_of(experiment).checksums) {
    if (!name.starts_with(kCodingSource) || !recorded.checksums.contains(name) ||
        recorded.checksums.at(name) == sum)
      continue;
    throw error(Code::data,
                "{} has changed since the run in {}, so inputs or labels would be coded differently", name,
                run.folder.string())
        .hint("put back the file that it was trained on");
  }
}

/// Gives the part the run's final weights, or those of `unfinished` if that is not empty. Returns whether
/// some of them stayed on a device (keep_weights).
bool take_weights(const TrainedRun& run, Part& part, const TensorMap& kept, const TensorMap& unfinished) {
  if (unfinished.empty() && !is_stored(run, part.name)) return false;
  const std::filesystem::path file =
      unfinished.empty() ? weights_file(run, part.name) : run.folder / "checkpoints";
  TensorMap weights = unfinished.empty() ? open_safetensors(file).tensors : TensorMap{};
  std::set<std::string> absent;
  bool is_partial = false;
  for (const auto& entry : part.model.state()) {
    const bool stayed = kept.contains(StateKey{part.prefix + entry.first, StateKey::Kind::kept}.text());
    // A checkpoint has only the weights that training changes.
    if (stayed || !part.model.adapters.empty() || !unfinished.empty()) absent.insert(entry.first);
    if (const auto found = unfinished.find(part.prefix + entry.first); found != unfinished.end())
      weights[entry.first] = found->second;
    is_partial |= stayed;
  }

  try {
    const auto initial = part.model.weights;
    assign_weights(part.model, weights, absent);
    // The file has a quantised weight as floats, with which the products would round otherwise than in
    // training.
    for (const auto& [name, weight] : initial) {
      const bool is_rounded = is_quantized(stored_form(weight.value).dtype()) && weights.contains(name);
      if (is_rounded && Checksum().add(weight.value).value() == Checksum().add(weights.at(name)).value())
        part.model.weights.at(name) = {.value = weight.value, .role = Role::frozen};
    }
    // Beside adapters a run stores only what it has trained, which `frozen` may have taken back from `lora`.
    for (auto& [name, weight] : part.model.weights) {
      const bool is_trained = !part.model.adapters.empty() && weights.contains(name);
      if (is_trained && weight.role == Role::frozen) weight.role = Role::parameter;
    }
    return is_partial;
  } catch (const Error& failure) {
    throw failure.within(file.string());
  }
}

}  // namespace

std::optional<int64_t> TrainedRun::unfinished_step() const {
  const Checkpoint last = unfinished_state(*this);
  return last.state.empty() ? std::nullopt : std::optional(last.step);
}

std::string TrainedRun::chosen() const {
  Setting document = read_document(*this);
  Names names;
  for (const Setting& entry : document.at("models").entries()) names.push_back(entry.key());
  if (const Setting* control = document.find("control"))
    names.push_back(control->text() + std::string(kControlSuffix));
  if (std::ranges::count(names, model) > 0) return model;
  if (!model.empty())
    throw error(Code::usage, "the run has no model '{}'", model).hint(suggest(model, names));
  const Names students = read_sources(folder).students;
  if (students.size() != 1)
    throw error(Code::usage, "the run in {} trained {}", folder.string(), quoted_list(students))
        .hint("choose one with --model, or in an experiment with 'model'");
  return students[0];
}

Checkpoint TrainedRun::kept() const {
  Setting document = read_document(*this);
  std::list<Setting>& stages = document.get("placement", Setting::list()).items();
  if (std::ranges::none_of(stages, [](Setting& stage) { return stage.get("keep_weights", false).boolean(); }))
    return {};
  Checkpoint last = last_checkpoint(*this);
  if (last.state.empty())
    throw error(Code::data,
                "the last checkpoint in {} is gone, and only it says which weights the devices have kept",
                folder.string());
  std::erase_if(last.state, [](const auto& entry) {
    const StateKey key = StateKey::parse(entry.first);
    return key.kind != StateKey::Kind::kept || !key.client.empty();
  });
  return last;
}

Checkpoint TrainedRun::final_state(const Experiment& experiment) const {
  const auto [step, checksums] = kept();
  Checkpoint state{checksums.empty() ? experiment.steps() : step};
  for (const auto& [name, weight] : experiment.objective.model.weights) {
    if (weight.role != Role::parameter && weight.role != Role::statistic) continue;
    state.state[name] = weight.value;
    if (const auto found = checksums.find(StateKey{name, StateKey::Kind::kept}.text());
        found != checksums.end())
      state.state.insert(*found);
  }
  return state;
}

Experiment TrainedRun::load_model(bool may_be_partial) const {
  const std::string name = chosen();
  Experiment experiment{read_document(*this)};
  experiment.on_download = on_download;
  read_header(experiment);
  Objective& objective = experiment.objective;
  const Sources sources = read_sources(folder);
  objective.data = sources.data;
  experiment.agreement = sources.agreement;
  read_data_transforms(experiment);
  read_training(experiment);
  // A control or an average has the layers of its model.
  Setting& models = experiment.document.at("models");
  Setting* setting = models.find(name);
  if (setting == nullptr) setting = &models.at(experiment.document.at("control").text());
  if (Setting* average = setting->find("average")) setting = &models.at(average->at("of").text());
  objective.parts = {read_part(experiment, *setting, folder)};
  const bool is_alone = models.entries().size() == 1 && experiment.document.find("control") == nullptr;
  const std::string prefix = is_alone ? "" : name + ".";
  const TensorMap unfinished = unfinished_state(*this).state;
  const TensorMap stayed = kept().state;
  for (auto& [weight_name, weight] : objective.parts[0].model.weights) {
    const bool has_changed =
        unfinished.empty() ? is_stored(*this, name)
                           : unfinished.contains(prefix + weight_name) ||
                                 stayed.contains(StateKey{prefix + weight_name, StateKey::Kind::kept}.text());
    if (!has_changed && is_state(weight.role)) weight.role = Role::frozen;
  }
  check_sources(*this, experiment);
  // Packing is a matter of the training data, and new samples come one in a row.
  if (is_decoder(objective.parts[0].model)) {
    drop_positions(objective.parts[0].model);
    objective.parts[0].input_fields.erase(kPositionField);
  }
  objective.parts[0].name = name;
  objective.parts[0].prefix = prefix;
  if (take_weights(*this, objective.parts[0], stayed, unfinished) && !may_be_partial) {
    throw error(Code::usage,
                "some weights of '{}' stayed on their devices (keep_weights), so the run in {} does not have "
                "the whole model",
                name, folder.string())
        .hint(
            "'eval' and 'predict' work across those devices. Each one's part is the newest file under "
            "'shares' in its --state folder");
  }
  return experiment;
}

Outline TrainedRun::outline(const Names& overrides) const {
  Setting document = read_document(*this, overrides);
  return read_outline(std::move(document), folder, read_sources(folder).preparation());
}

Experiment TrainedRun::load_with_data(const Names& overrides, ReadOptions options) const {
  Setting document = read_document(*this, overrides);
  options.stored = read_sources(folder).preparation();
  Experiment experiment = read_experiment(std::move(document), folder, options);
  experiment.faults.clear();
  const TensorMap checksums = kept().state;
  check_sources(*this, experiment);
  check_coding(*this, experiment);
  Objective& objective = experiment.phases.back().objective;
  const TensorMap unfinished = unfinished_state(*this).state;
  for (Part& part : objective.parts) {
    take_weights(*this, part, checksums, unfinished);
    part.average_of.clear();
    for (const auto& [name, value] : part.model.state())
      objective.model.weights.at(part.prefix + name).value = value;
  }
  for (const Loss& loss : objective.losses) {
    if (loss.adapter() == nullptr) continue;
    // An adapter is part of no model, so only the last checkpoint has it.
    const Checkpoint last = last_checkpoint(*this);
    for (const std::string& name : loss.adapter()->weights) {
      const bool is_outdated = unfinished.empty() && last.step != experiment.steps() && !experiment.watch;
      if (is_outdated || !last.state.contains(name))
        throw error(Code::data,
                    "the loss '{}' needs its adapter from the run's last checkpoint, which is gone",
                    loss.name);
      const std::string best = StateKey{name, StateKey::Kind::best}.text();
      objective.model.weights.at(name).value =
          last.state.at(unfinished.empty() && last.state.contains(best) ? best : name);
    }
  }
  for (const auto& [name, weight] : objective.model.weights)
    experiment.objective.model.weights.at(name).value = weight.value;
  return experiment;
}

}  // namespace baton
