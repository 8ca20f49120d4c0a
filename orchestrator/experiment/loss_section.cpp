// The `losses` section.
#include <algorithm>
#include <cmath>

#include "baton/engine/losses/items.h"
#include "baton/engine/losses/meaning.h"
#include "baton/engine/model/initializer.h"
#include "baton/orchestrator/experiment/resume.h"
#include "baton/orchestrator/experiment/sections.h"

namespace baton {
namespace {

TensorName tensor_of(const Part& part, const std::string& output) {
  const Operation* producer = part.model.producer_of(output);
  const int position = producer == nullptr ? 0 : static_cast<int>(producer - part.model.operations.data());
  return {.name = part.prefix + output, .model = part.name, .position = part.begin + position};
}

/// A field, a model's output (`net`) or a layer's (`net.pool1`).
TensorName resolve(const Objective& objective, const std::string& name, const Setting& setting,
                   const char* what) {
  if (objective.data.find(name) != nullptr) return {.name = name, .is_field = true};
  const size_t dot = name.find('.');
  if (const Part* part = objective.find_part(name.substr(0, dot))) {
    if (dot == std::string::npos) return tensor_of(*part, part->model.outputs[0]);
    if (const auto layer = part->model.locate(name.substr(dot + 1))) return tensor_of(*part, layer->output);
  }
  Names known = names_of(objective.data.fields);
  for (const Part& part : objective.parts) {
    known.push_back(part.name);
    for (const std::string& place : part.model.place_names()) known.push_back(part.name + "." + place);
  }
  throw setting.fault(Code::value, "the {} '{}' is no data field, model or layer", what, name)
      .hint(suggest(name, known));
}

/// One name, a list of them, or a map from each to its weight.
std::vector<Loss::Target> read_targets(const Objective& objective, const Setting& setting) {
  if (setting.is_scalar()) return {{resolve(objective, setting.text(), setting, "target")}};
  std::vector<Loss::Target> targets;
  double sum = 0;
  for (const Setting& entry : setting.children()) {
    targets.push_back({resolve(objective, setting.is_map() ? entry.key() : entry.text(), entry, "target"),
                       setting.is_map() ? entry.number(kPositive) : 1});
    if (targets.back().tensor.is_field)
      throw entry.fault(Code::value, "an ensemble is made of models, but '{}' is a field",
                        targets.back().tensor.name);
    sum += targets.back().share;
  }
  if (targets.empty()) throw setting.fault(Code::value, "'target' names nothing");
  for (Loss::Target& target : targets) target.share /= sum;
  return targets;
}

class TermReader {
 public:
  TermReader(Experiment& experiment, Phase& phase, int64_t top_k)
      : top_k_(top_k),
        experiment_(experiment),
        phase_(phase),
        objective_(phase.objective),
        builder_(split_batch(example_samples(experiment), 1)),
        lowering_(objective_.lower(builder_, Mode::evaluation, averages_)) {}

  void read(Setting& setting) {
    Loss loss = read_loss(setting);
    const Setting& prediction = setting.get("prediction", only_model(setting, "prediction", false));
    loss.prediction = resolve(objective_, prediction.text(), prediction, "prediction");
    if (setting.find("target") == nullptr) {
      const char* field = loss.traits().usual_target;
      setting.set("target", field != nullptr ? field : only_model(setting, "target", true));
    }
    loss.targets = read_targets(objective_, setting.at("target"));
    const std::string type = setting.at("type").text();
    loss.name =
        setting.get("name", is_taken(type) ? fmt::format("{}_{}", type, objective_.losses.size() + 1) : type)
            .text();
    if (is_taken(loss.name) || loss.name.find('/') != std::string::npos) {
      throw setting.fault(Code::value, "the loss name '{}' is taken, or holds a '/'", loss.name)
          .hint("give each term its own 'name'");
    }
    if (const Part* part = objective_.find_part(loss.prediction.model);
        part != nullptr && (!part->average_of.empty() || !part->control_of.empty())) {
      throw setting.fault(Code::value, "'{}' follows another model, so it cannot be a prediction",
                          part->name);
    }
    // choice() throws unless the data has the field that the term names.
    if (!loss.item_field.empty()) setting.at(loss.traits().item_key).choice(names_of(objective_.data.fields));
    if (const Field* field = objective_.data.find(loss.targets[0].tensor.name);
        loss.traits().regresses && loss.targets[0].tensor.is_field && field != nullptr &&
        !field->encoding.names.empty()) {
      throw setting
          .fault(Code::data, "{} needs numbers, but '{}' holds classes, such as {}", loss.traits().name,
                 field->name, quoted_list(field->encoding.names, 3))
          .hint(
              R"(if they are amounts, name their currency or unit in the source, as in units: {price: "$"})");
    }
    add(loss, setting.where());
    warn(objective_.losses.back(), setting.where());
  }

  /// A control gets its model's label terms, scaled to a total weight of 1, or else plain cross-entropy.
  void add_control(const Part& control) {
    const Part& original = *objective_.find_part(control.control_of);
    std::vector<Loss> terms;
    std::ranges::copy_if(objective_.losses, std::back_inserter(terms),
                         [&](const Loss& loss) { return loss.prediction.model == original.name; });
    if (terms.empty()) return;
    std::erase_if(terms, [](const Loss& loss) { return !loss.is_supervised() || loss.weight == 0; });
    const SourceLocation& where = experiment_.document.at("control").where();
    if (terms.empty()) {
      Loss usual = plain_cross_entropy(control);
      usual.name = control.prefix + usual.name;
      add_if_it_fits(usual);
      return;
    }
    double total = 0;
    for (const Loss& loss : terms) total += loss.weight;
    for (Loss& loss : terms) {
      loss.name = control.prefix + loss.name;
      loss.prediction = tensor_of(control, loss.prediction.name.substr(original.prefix.size()));
      loss.weight /= total;
      add(loss, where);
    }
  }

  /// Scores a model that has no label term, if the test labels fit its output.
  void add_probe(const Part& part) {
    const auto is_scored = [&](const Loss& loss) {
      return loss.prediction.model == part.name && loss.is_supervised();
    };
    if ((experiment_.test.find(kLabelField) == nullptr &&
         experiment_.validation.find(kLabelField) == nullptr) ||
        !part.other_classes.empty() || std::ranges::any_of(objective_.losses, is_scored))
      return;
    Loss probe = plain_cross_entropy(part);
    probe.name = part.name + "/probe";
    probe.is_probe = true;
    add_if_it_fits(probe);
  }

 private:
  /// For a term that the user did not write: the model may be no classifier of these labels.
  void add_if_it_fits(const Loss& loss) {
    try {
      if (objective_.data.find(kLabelField) != nullptr) add(loss, {});
    } catch (const Error&) {
      return;
    }
  }

  static Loss plain_cross_entropy(const Part& part) {
    return {.name = "cross_entropy",
            .prediction = tensor_of(part, part.model.outputs[0]),
            .targets = {{{kLabelField, true}}}};
  }

  bool is_taken(const std::string& name) const {
    return std::ranges::count(objective_.losses, name, &Loss::name) > 0;
  }

  /// The default for a key: the only model that is a teacher, or the only one that is not.
  std::string only_model(Setting& term, const char* key, bool teacher) {
    if (const Setting* stated = term.find(key)) return stated->text();
    Names found;
    for (const Part& part : objective_.parts) {
      if (!part.control_of.empty()) continue;
      const Setting* frozen = experiment_.document.at("models").at(part.name).find("frozen");
      const bool is_teacher = objective_.parts.size() > 1 &&
                              (!part.average_of.empty() ||
                               (frozen != nullptr && frozen->is_scalar() && frozen->text() == "true"));
      if (is_teacher == teacher) found.push_back(part.name);
    }
    if (found.size() == 1) return found[0];
    throw term.fault(Code::key, "this term needs a value for '{}'", key)
        .hint("the models are " + quoted_list(names_of(objective_.parts)));
  }

  TensorType type_of(const TensorName& name) {
    return (name.is_field ? objective_.field(builder_, name.name, objective_.transforms)
                          : lowering_.value(name.name))
        .type();
  }

  std::string describe(const TensorName& name) const {
    return name.is_field ? fmt::format("'{}'", name.name)
                         : objective_.model.operations.at(name.position).label;
  }

  void add(Loss loss, const SourceLocation& where) {
    if (is_on_chat() && loss.item_field.empty() && !loss.couples_samples()) {
      loss.item_field = kLabelField;
      loss.skipped_value = kNoLabel;
    }
    for (const Loss::Target& target : loss.targets) {
      try {
        fit_loss(loss, type_of(loss.prediction), type_of(target.tensor));
        if (type_of(target.tensor) != type_of(loss.targets[0].tensor))
          throw error(Code::shape, "the ensemble's first tensor is {}",
                      to_string(type_of(loss.targets[0].tensor)));
      } catch (const Error& failure) {
        throw failure
            .within(fmt::format("loss '{}' of {} against {}", loss.name, describe(loss.prediction),
                                describe(target.tensor)))
            .at(where);
      }
    }
    if (is_on_chat()) check_counts_answers(loss, where);
    for (const Source source : kSources)
      check_labels(loss, experiment_.data(source), describe(loss.prediction));
    choose_scores(loss);
    find_meanings(loss);
    warn_of_correction(loss);
    if (loss.adapter() != nullptr) add_adapter(loss);
    objective_.losses.push_back(std::move(loss));
  }

  bool is_on_chat() const {
    const Field* labels = objective_.data.find(kLabelField);
    return labels != nullptr && labels->encoding.kind == Encoding::Kind::chat;
  }

  /// On `chat` data, every term is the mean over the answers' tokens.
  void check_counts_answers(const Loss& loss, const SourceLocation& where) const {
    const Field* labels = objective_.data.find(kLabelField);
    if (loss.item_field != kLabelField || loss.skipped_value != kNoLabel ||
        loss.items_per_sample != labels->values.shape()[1])
      throw error(Code::value, "on 'chat' data a loss is a mean over the answers' tokens, which '{}' is not",
                  loss.name)
          .at(where)
          .hint("use a term with a value for each token, and leave out 'mask' and 'ignore_label'");
  }

  void choose_scores(Loss& loss) const {
    constexpr int64_t kMostListedClasses = 1000;
    const bool classifies = loss.is_supervised() && loss.takes_labels && loss.classes > 0;
    auto* cross_entropy = std::get_if<CrossEntropyOptions>(&loss.options);
    if (classifies && cross_entropy != nullptr && loss.classes > top_k_) cross_entropy->scored_top = top_k_;
    // Answers go to the orchestrator with their labels, which an owner's must not.
    loss.lists_answers = experiment_.owned.empty() &&
                         (loss.kind == Loss::Kind::multibox ||
                          (classifies && loss.items_per_sample == 1 && loss.classes <= kMostListedClasses));
  }

  /// A loss's adapter starts as a dense layer does, and trains with the prediction's model.
  void add_adapter(Loss& loss) {
    const Part* part = objective_.find_part(loss.prediction.model);
    const std::string stem =
        fmt::format("{}adapter/{}/{}.", (part == nullptr ? objective_.parts[0] : *part).prefix,
                    &phase_ - experiment_.phases.data(), loss.name);
    LossAdapter& adapter = *loss.adapter();
    const Distribution spread{Distribution::Kind::uniform,
                              1 / std::sqrt(static_cast<double>(adapter.shape[1]))};
    adapter.weights = {stem + "weight", stem + "bias"};
    objective_.model.weights[adapter.weights[0]] = {
        draw(spread, adapter.shape, experiment_.seed, adapter.weights[0])};
    objective_.model.weights[adapter.weights[1]] = {
        draw(spread, {adapter.shape[0]}, experiment_.seed, adapter.weights[1])};
  }

  void warn(const Loss& loss, const SourceLocation& where) {
    if (loss.kind == Loss::Kind::dkd && loss.classes == 2)
      experiment_.warnings.push_back(
          {where, "with two classes there is only one other, so dkd's 'beta' half is always 0; use kd"});
    if (labels_repeat_input(loss, objective_.data)) experiment_.warnings.push_back({where, kUnshiftedLabels});
    if (loss.kind == Loss::Kind::binary_cross_entropy) return;
    std::vector<TensorName> scores = {loss.prediction};
    if (loss.is_distillation()) scores.push_back(loss.targets[0].tensor);
    for (const TensorName& name : scores) {
      if (name.meaning != Meaning::separate_probabilities) continue;
      experiment_.warnings.push_back(
          {where,
           fmt::format(
               "{} gives values from 0 to 1, as a sigmoid does, and the loss '{}' takes them as logits for "
               "its softmax. Give it the scores before that, or use binary_cross_entropy",
               describe(name), loss.name)});
    }
  }

  /// Looks at one sample, since a large output may have to be computed.
  Meaning meaning_of_tensor(const TensorName& name, int64_t class_axis) {
    if (name.is_field) {
      const auto says_so = [&](const OwnedBlock& owned) {
        return owned.fields_of_probabilities.contains(name.name);
      };
      return std::ranges::any_of(experiment_.owned, says_so) ? Meaning::probabilities
                                                             : meaning_of(*objective_.data.find(name.name));
    }
    if (!one_sample_)
      one_sample_.emplace(objective_.lower(one_sample_builder_, Mode::evaluation, one_sample_averages_));
    return meaning_of(one_sample_->value(name.name), class_axis);
  }

  void warn_of_correction(const Loss& loss) {
    if (is_corrected_midway(experiment_, loss))
      experiment_.warnings.push_back(
          {.message = fmt::format("release 0.1, which began this run, computed the loss '{}' wrongly. "
                                  "It is right from here on, so its values will differ from the earlier ones",
                                  loss.name)});
  }

  void find_meanings(Loss& loss) {
    if (loss.classes == 0) return;
    loss.prediction.meaning = meaning_of_tensor(loss.prediction, class_axis_of(loss));
    for (Loss::Target& target : loss.targets) {
      if (!target.tensor.is_field || loss.is_distillation())
        target.tensor.meaning = meaning_of_tensor(target.tensor, class_axis_of(loss));
    }
  }

  int64_t top_k_;
  Experiment& experiment_;
  Phase& phase_;
  Objective& objective_;
  Builder builder_;
  std::map<std::string, Value> averages_;
  Lowering lowering_;
  Builder one_sample_builder_;
  std::map<std::string, Value> one_sample_averages_;
  std::optional<Lowering> one_sample_;
};

}  // namespace

void read_losses(Experiment& experiment, Phase& phase, Setting& setting) {
  Objective& objective = phase.objective;
  const bool stated = setting.find("losses") != nullptr;
  Setting& losses = setting.get("losses", Setting::list());
  if (!stated) {
    // Errors of the default term point at the end of the model, which is what they are about.
    Setting term = Setting::map();
    term.locate(objective.model.operations.back().where);
    term.set("type", objective.data.find(kBoxesField) == nullptr ? "cross_entropy" : "multibox");
    losses.append(term);
  }
  if (losses.items().empty()) throw losses.fault(Code::value, "'losses' has no term");
  TermReader reader(experiment, phase, setting.at("train").get("top_k", 5).integer());
  for (Setting& term : losses.items()) reader.read(term);
  for (const Part& part : objective.parts) {
    if (!part.control_of.empty()) reader.add_control(part);
  }
  for (const Part& part : objective.parts) {
    const auto is_read = [&](const Loss& loss) {
      return loss.prediction.model == part.name ||
             std::ranges::any_of(
                 loss.targets, [&](const Loss::Target& target) { return target.tensor.model == part.name; });
    };
    if (&phase == &experiment.phases.back() || std::ranges::any_of(objective.losses, is_read))
      reader.add_probe(part);
  }
}

}  // namespace baton
