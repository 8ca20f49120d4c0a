// The `train` and `phases` sections.
#include <algorithm>
#include <limits>
#include "baton/engine/model/fine_tuning.h"
#include "baton/orchestrator/experiment/sections.h"

namespace baton {
namespace {

void read_pipeline(Setting& train, Training& training) {
  Setting& pipeline = train.get("pipeline", "sync");
  // A bare word stays one, as stored experiments have it.
  training.is_async =
      (pipeline.is_scalar() ? pipeline : pipeline.at("type")).choice({"sync", "async"}) == "async";
  if (pipeline.is_map()) {
    pipeline.allow(training.is_async ? Names{"type", "aggregate_every"} : Names{"type"});
    if (const Setting* every = pipeline.find("aggregate_every")) training.aggregate_every = every->integer();
  }
  if (training.is_async && training.clip_norm > 0)
    throw train.at("clip_norm")
        .fault(
            Code::value,
            "'clip_norm' needs the norm over all stages, and the asynchronous pipeline has no common step");
}

void read_update(Setting& train, Training& training) {
  const Setting* update = train.find("update");
  training.updates_per_layer = update != nullptr && update->choice({"per_step", "per_layer"}) == "per_layer";
  if (!training.updates_per_layer) return;
  const auto refuse = [&](std::string_view why) {
    throw update->fault(Code::value, "'update: per_layer' applies each gradient at once, but {}", why);
  };
  if (training.micro_batches > 1) refuse("several micro-batches must sum theirs first");
  if (training.clip_norm > 0) refuse("'clip_norm' needs the norm of them all first");
  if (training.is_async) refuse("in the asynchronous pipeline other steps still read the weights");
}

/// The lowest of the lengths that are stated, and without any, one epoch or one round of `local_epochs`.
void read_length(Experiment& experiment, Setting& train, Training& training) {
  const int64_t epoch = training.batching.steps_per_epoch();
  const std::optional<Clients>& clients = experiment.clients;
  const int64_t rounds = clients ? clients->rounds : 0;
  const int64_t local_epochs = clients ? clients->local_epochs : 1;
  const Setting* steps = train.find("steps");
  training.steps = steps == nullptr ? std::numeric_limits<int64_t>::max() : steps->integer();
  if ((steps == nullptr && rounds == 0) || train.find("epochs") != nullptr)
    training.steps = std::min(training.steps, train.get("epochs", local_epochs).integer() * epoch);
  if (const Setting* every = train.find("eval_every")) training.evaluate_every = every->integer();
  if (!clients) return;

  const int64_t round = clients->round_steps(training.batching);
  if (training.evaluate_every == 0) training.evaluate_every = clients->evaluate_every * round;
  if (rounds == 0 && local_epochs > 1 && training.steps % round != 0) {
    experiment.warnings.push_back(
        {experiment.document.at("clients").at("local_epochs").where(),
         "'epochs' or 'steps' ends the last round before its 'local_epochs' are over"});
  }
  if (rounds == 0) return;
  if (training.steps < rounds * round && experiment.document.find("phases") == nullptr) {
    experiment.warnings.push_back({experiment.document.at("clients").at("rounds").where(),
                                   fmt::format("'epochs' or 'steps' ends the run after {} of its {} rounds",
                                               ceil_div(training.steps, round), rounds)});
  }
  training.steps = std::min(training.steps, rounds * round);
}

Training read_train(Experiment& experiment, Setting& train) {
  constexpr Range kMicroBatches{.low = 1, .high = 4096};
  train.allow({"epochs", "steps", "batch_size", "micro_batches", "shuffle", "optimizer", "lr_schedule",
               "clip_norm", "update", "precision", "pipeline", "top_k", "early_stopping", "keep_best",
               "watch", "eval_every", "mixup", "cutmix"});
  const int64_t samples =
      experiment.clients ? experiment.clients->epoch_samples : experiment.objective.data.samples();
  Training training{{samples, train.get("batch_size", 64).integer()}};
  read_length(experiment, train, training);
  const Setting& micro_batches = train.get("micro_batches", 1);
  training.micro_batches = micro_batches.integer(kMicroBatches);
  if (training.micro_batches > training.batching.batch_size) {
    throw micro_batches.fault(Code::value, "a batch of {} cannot be split into {} micro-batches",
                              training.batching.batch_size, training.micro_batches);
  }
  training.shuffle = train.get("shuffle", true).boolean();
  if (const Setting* clip = train.find("clip_norm")) training.clip_norm = clip->number(kPositive);
  read_pipeline(train, training);
  read_update(train, training);
  return training;
}

/// Copies into a phase what it does not state itself.
void inherit(Setting& phase, Setting& document, size_t index) {
  phase.allow({"name", "losses", "train", "models"});
  phase.get("name", index + 1).text();
  Setting& train = phase.get("train", Setting::map());
  const bool has_length = train.find("epochs") != nullptr || train.find("steps") != nullptr;
  for (const Setting& entry : document.get("train", Setting::map()).entries()) {
    // Only the last phase may stop early or keep the best weights.
    const bool is_last = index + 1 >= document.at("phases").items().size();
    if (!is_last && std::ranges::count(kWatchKeys, entry.key()) > 0) continue;
    const bool is_length = entry.key() == "epochs" || entry.key() == "steps";
    if (std::ranges::count(train.entries(), entry.key(), &Setting::key) == 0 && !(is_length && has_length))
      train.add(entry.key(), entry, entry.key_where());
  }
  if (const Setting* losses = document.find("losses"); losses != nullptr && phase.find("losses") == nullptr)
    phase.set("losses", *losses);
}

void freeze_whole(Model& model) {
  for (auto& [name, weight] : model.weights) {
    if (weight.role != Role::constant) weight.role = Role::frozen;
  }
}

/// Returns the alpha of `mixup` or `cutmix`, or 0 without that key.
double read_mixing(const Objective& objective, Setting& train, const std::string& key) {
  const Setting* alpha = train.find(key);
  if (alpha == nullptr || alpha->number({.low = 0, .high = 16}) == 0) return 0;
  std::set<Shape> sizes;
  for (const std::string& name : objective.input_fields()) {
    const TensorType& type = objective.data.find(name)->values.type();
    const bool are_pictures = type.shape.size() == 4;
    if (type.dtype != DType::f32 && !(type.dtype == DType::u8 && type.shape.size() > 2))
      throw alpha->fault(Code::value, "'{}' blends inputs, but '{}' holds whole numbers, such as tokens", key,
                         name);
    if (key == "mixup") continue;
    if (are_pictures) sizes.emplace(type.shape.begin() + 2, type.shape.end());
    if (!are_pictures || sizes.size() > 1)
      throw alpha->fault(
          Code::shape,
          "'cutmix' takes pictures of one size, [batch, channels, height, width], but '{}' is {}", name,
          to_string(type.shape));
  }
  for (const Loss& loss : objective.losses) {
    for (const TensorName& tensor : loss.tensors()) {
      if (!tensor.is_field || objective.input_fields().contains(tensor.name)) continue;
      const bool has_places = objective.data.find(tensor.name)->values.shape().size() > 2;
      if (loss.kind == Loss::Kind::multibox || (key == "cutmix" && has_places))
        throw alpha->fault(
            Code::value,
            "'{}' blends whole labels, but those of the loss '{}' belong to places in the picture", key,
            loss.name);
    }
  }
  return alpha->number({.low = 0.01, .high = 16});
}

void read_objective(Experiment& experiment, Phase& phase, Setting& setting,
                    const std::filesystem::path& folder) {
  Objective& objective = phase.objective = experiment.objective;
  // Without `phases`, the only phase's setting is the document, whose `models` have more keys.
  const bool is_listed_phase = &setting != &experiment.document;
  if (Setting* models = is_listed_phase ? setting.find("models") : nullptr) {
    for (Setting& model : models->allow(names_of(objective.parts)).entries())
      model.allow({"frozen", "optimizer"});
  }
  read_losses(experiment, phase, setting, folder);
  const Model with_adapters = objective.model;
  Setting& train = setting.at("train");
  const bool is_bf16 = train.get("precision", "float32").choice({"float32", "bf16"}) == "bf16";
  objective.precision = is_bf16 ? Precision::bf16 : Precision::float32;
  objective.mixing = {.mixup = read_mixing(objective, train, "mixup"),
                      .cutmix = read_mixing(objective, train, "cutmix")};
  if (objective.mixing.is_on() && phase.training.batching.batch_size < 2 * phase.training.micro_batches)
    throw train.fault(Code::value,
                      "'mixup' and 'cutmix' blend the samples of a micro-batch, so each needs two or more");
  for (Part& part : objective.parts) {
    if (!part.average_of.empty()) continue;
    if (Setting* frozen = model_key(experiment, setting, part, "frozen"))
      freeze(part.model, *frozen, part.imported);
    const bool is_reached =
        std::ranges::any_of(objective.losses, [&](const Loss& loss) { return loss.trains(part.name); });
    if (!is_reached || part.model.parameter_count() == 0) freeze_whole(part.model);
    if (part.changes() && part.control_of.empty()) phase.students.push_back(part.name);
  }
  // A control trains only beside the model that it is the control of.
  std::erase_if(objective.losses, [&](const Loss& loss) {
    const Part* part = objective.find_part(loss.prediction.model);
    return !loss.is_probe && part != nullptr && !part->control_of.empty() && !part->changes();
  });
  objective.model = join_parts(objective.parts);
  objective.model.weights.insert(with_adapters.weights.begin(), with_adapters.weights.end());
}

/// A phase takes a frozen weight for quantised if it began so, and would round what another has trained.
void check_stays_quantized(Experiment& experiment, const Part& united, const Model& in_phase) {
  for (const std::string& name : in_phase.quantized_weights()) {
    if (united.model.weights.at(name).role == Role::frozen) continue;
    throw experiment.document.at("phases")
        .fault(Code::value, "'{}' of '{}' is quantised in one phase, and trained in another", name,
               united.name)
        .hint("train it in all phases, or leave 'quantize' out");
  }
}

/// A model that no phase trains must be a teacher, and the experiment must say so.
void check_untrained_model(Experiment& experiment, const Part& part, bool is_declared_frozen) {
  if (!part.control_of.empty())
    throw experiment.document.at("control").fault(
        Code::value,
        "the control of '{}' has nothing to train: that model must be trained, and have a label term or "
        "classify the labels",
        part.control_of);
  Setting& setting = experiment.document.at("models").at(part.name);
  for (const Phase& phase : experiment.phases) {
    for (const Loss& loss : phase.objective.losses) {
      if (loss.is_probe || loss.prediction.model != part.name) continue;
      throw error(Code::value, "the loss '{}' has nothing to train: its prediction, '{}', is frozen",
                  loss.name, part.name)
          .at(setting.key_where())
          .hint("the prediction is the model that learns; are it and the target swapped?");
    }
  }
  if (!is_declared_frozen) {
    throw error(Code::value, "there is nothing to train in the model '{}': no loss has it as its prediction",
                part.name)
        .at(setting.key_where())
        .hint("give it a loss or, if it is a teacher, 'frozen: true'");
  }
  const auto reads_output = [&](const TensorName& tensor) {
    return tensor.name == part.prefix + part.model.outputs[0];
  };
  for (const Phase& phase : experiment.phases) {
    for (const Loss& loss : phase.objective.losses) {
      if (!part.pretrained || part.pretrained->new_weights.empty() || part.pretrained->has_other_weights ||
          loss.is_probe || std::ranges::none_of(loss.tensors(), reads_output))
        continue;
      throw error(Code::value, "the loss '{}' reads the head of '{}', which is new and never trained",
                  loss.name, part.name)
          .at(setting.key_where())
          .hint("take a teacher that was fine-tuned for these classes, or compare an inner layer of it");
    }
  }
  if (setting.find("weights") == nullptr && setting.find("onnx") == nullptr &&
      setting.find("run") == nullptr && setting.find("pretrained") == nullptr) {
    experiment.warnings.push_back(
        {setting.key_where(),
         fmt::format(
             "the model '{}' is frozen with its random initial weights; give it 'weights', 'onnx' or 'run'",
             part.name)});
  }
}

/// Gives each weight of the whole run its role, and checks that every model has a purpose.
void unite_roles(Experiment& experiment) {
  std::vector<Part>& parts = experiment.objective.parts;
  for (size_t i = 0; i < parts.size(); ++i) {
    Part& part = parts[i];
    if (!part.average_of.empty()) continue;
    const Model declared = part.model;
    freeze_whole(part.model);
    bool is_declared_frozen = false;
    for (size_t index = 0; index < experiment.phases.size(); ++index) {
      if (Setting* frozen = model_key(experiment, phase_setting(experiment, index), part, "frozen")) {
        Model model = declared;
        const Names all = keys_of(model.state());
        freeze(model, *frozen, {all.begin(), all.end()});
        is_declared_frozen |= model.parameter_count() == 0;
      }
      for (const auto& [name, weight] : experiment.phases[index].objective.parts[i].model.weights) {
        if (weight.role != Role::frozen) part.model.weights.at(name).role = weight.role;
      }
    }
    for (const Phase& phase : experiment.phases)
      check_stays_quantized(experiment, part, phase.objective.parts[i].model);
    if (!part.changes()) check_untrained_model(experiment, part, is_declared_frozen);
  }
}

/// An average follows only the weights that training changes.
void follow_roles(std::vector<Part>& parts, const std::vector<Part>& whole_run) {
  for (Part& part : parts) {
    if (part.average_of.empty()) continue;
    for (const auto& [name, weight] :
         std::ranges::find(whole_run, part.average_of, &Part::name)->model.weights) {
      part.model.weights.at(name).role = weight.role == Role::parameter ? Role::statistic : weight.role;
    }
  }
}

}  // namespace

bool is_stated_frozen(Setting& model) {
  const Setting* frozen = model.is_map() ? model.find("frozen") : nullptr;
  return frozen != nullptr && frozen->is_scalar() && frozen->text() == "true";
}

Setting* model_key(Experiment& experiment, Setting& phase, const Part& part, const std::string& key) {
  const std::string& name = part.control_of.empty() ? part.name : part.control_of;
  for (Setting* place : {&phase, &experiment.document}) {
    if (place->find("models") == nullptr) continue;
    Setting* model = place->at("models").find(name);
    if (model == nullptr) continue;
    if (Setting* found = model->find(key)) return found;
  }
  return nullptr;
}

Setting& phase_setting(Experiment& experiment, size_t phase) {
  Setting* phases = experiment.document.find("phases");
  return phases == nullptr ? experiment.document
                           : *std::next(phases->items().begin(), static_cast<int64_t>(phase));
}

void read_training(Experiment& experiment) {
  Setting* listed = experiment.document.find("phases");
  if (listed != nullptr && listed->items().empty()) throw listed->fault(Code::value, "'phases' has no phase");
  const size_t count = listed == nullptr ? 1 : listed->items().size();
  for (size_t index = 0; index < count; ++index) {
    Setting& setting = phase_setting(experiment, index);
    if (listed != nullptr) inherit(setting, experiment.document, index);
    Phase phase{.name = listed == nullptr ? "" : setting.at("name").text(),
                .training = read_train(experiment, setting.get("train", Setting::map()))};
    if (phase.training.is_async && experiment.clients)
      throw setting.at("train")
          .at("pipeline")
          .fault(Code::value, "the asynchronous pipeline cannot have clients");
    if (phase.training.updates_per_layer && experiment.clients && experiment.clients->exchange)
      throw setting.at("train").at("update").fault(
          Code::value,
          "'update: per_layer' applies each gradient at once, but these clients average theirs first");
    if (index > 0) {
      phase.earlier_steps = experiment.steps();
      phase.earlier_epochs = experiment.phases.back().earlier_epochs + experiment.phases.back().epochs();
    }
    experiment.phases.push_back(std::move(phase));
  }
}

void read_objectives(Experiment& experiment, const std::filesystem::path& folder) {
  Objective& whole = experiment.objective;
  for (size_t index = 0; index < experiment.phases.size(); ++index)
    read_objective(experiment, experiment.phases[index], phase_setting(experiment, index), folder);
  unite_roles(experiment);
  follow_roles(whole.parts, whole.parts);
  whole.model = join_parts(whole.parts);
  for (Phase& phase : experiment.phases) {
    Objective& objective = phase.objective;
    follow_roles(objective.parts, whole.parts);
    for (const auto& [name, weight] : join_parts(objective.parts).weights)
      objective.model.weights[name] = weight;
    whole.model.weights.insert(objective.model.weights.begin(), objective.model.weights.end());
    check_terms_train(experiment, phase);
  }
  plan_writing(experiment);
  for (Phase& phase : experiment.phases) plan_cache(experiment, phase, folder);
  for (size_t index = 0; index < experiment.phases.size(); ++index)
    read_optimizers(experiment, experiment.phases[index].training, phase_setting(experiment, index), folder);
}

}  // namespace baton
