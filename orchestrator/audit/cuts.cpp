#include "baton/orchestrator/audit/cuts.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "baton/engine/base/random.h"
#include "baton/orchestrator/audit/input_leak.h"
#include "baton/orchestrator/audit/label_leak.h"
#include "baton/orchestrator/audit/tap.h"

namespace baton {
namespace {

constexpr int64_t kChosenCuts = 6;
constexpr int64_t kLeastSamples = 16;
constexpr int64_t kLabelSamples = 1000;
/// What the tensors of one batch may have, at all cuts together.
constexpr int64_t kMostBatchValues = 8 << 20;

struct Cut {
  std::string layer;
  bool is_used = false;
  /// Those that have floats for each sample.
  Names tensors;
  std::map<std::string, InputLeak> inputs;
  LabelLeak labels;
};

/// A few layers, evenly apart, that do more than give their input another shape.
std::vector<Layer> spread_layers(const Model& model) {
  std::vector<Layer> all;
  std::ranges::copy_if(model.layers, std::back_inserter(all), [&](const Layer& layer) {
    return layer.end < std::ssize(model.operations) && layer.type != "flatten" && layer.type != "dropout";
  });
  const int64_t count = std::min(kChosenCuts, std::ssize(all));
  std::vector<Layer> chosen;
  for (int64_t index = 0; index < count; ++index)
    chosen.push_back(all[count == 1 ? 0 : index * (std::ssize(all) - 1) / (count - 1)]);
  return chosen;
}

/// By their positions in the joined model.
std::map<int, Cut> choose_cuts(const Experiment& experiment, const Part& part, const Names& wanted) {
  std::vector<Layer> layers = wanted.empty() ? spread_layers(part.model) : std::vector<Layer>{};
  for (const std::string& name : wanted) {
    const std::optional<Layer> layer = part.model.locate(name);
    if (!layer || part.begin + layer->end == part.end())
      throw error(Code::usage, "the model cannot be cut after '{}'", name)
          .hint(layer ? "that is its last layer" : suggest(name, part.model.place_names()));
    layers.push_back(*layer);
  }
  std::map<int, Cut> cuts;
  for (const Layer& layer : layers) cuts[part.begin + layer.end].layer = layer.name;
  for (const PlacedStage& stage : experiment.placement) {
    if (stage.end <= part.begin || stage.end >= part.end()) continue;
    const auto layer = std::ranges::find(part.model.layers, stage.end - part.begin, &Layer::end);
    cuts[stage.end].layer = layer == part.model.layers.end()
                                ? part.model.operations[stage.end - part.begin - 1].outputs.at(0)
                                : layer->name;
    cuts[stage.end].is_used = true;
  }
  if (cuts.empty()) throw error(Code::usage, "the model '{}' has one layer, and so no cut", part.name);
  return cuts;
}

/// The field with one class for each sample that the model learns. Null if there is none.
const Field* class_labels(const Objective& objective, const Part& part) {
  for (const Loss& loss : objective.losses) {
    if (loss.takes_labels && !loss.is_probe && loss.classes > 0 && loss.items_per_sample == 1 &&
        loss.trains(part.name))
      return objective.data.find(loss.item_field);
  }
  return nullptr;
}

/// [samples, values], of those tensors that are there. Not defined if none is.
Tensor side_by_side(const TensorMap& tapped, const Names& names, int64_t samples) {
  std::vector<float> values;
  for (int64_t sample = 0; sample < samples; ++sample) {
    for (const std::string& name : names) {
      if (tapped.contains(name))
        std::ranges::copy(tapped.at(name).rows(sample, 1).values<float>(), std::back_inserter(values));
    }
  }
  return values.empty() ? Tensor() : Tensor::floats({samples, std::ssize(values) / samples}, values);
}

class Audit {
 public:
  Audit(const Experiment& experiment, const AuditRequest& request)
      : request_(request),
        objective_(experiment.phases.back().objective),
        part_(*objective_.find_part(request.model)),
        labels_(class_labels(objective_, part_)),
        cuts_(choose_cuts(experiment, part_, request.layers)) {
    open_tap(experiment);
    find_leaks();
  }

  Json run() {
    int64_t wanted = labels_ == nullptr ? 0 : kLabelSamples;
    for_each_input([&](InputLeak& leak) { wanted = std::max(wanted, leak.wanted_samples()); });
    const int64_t samples = std::min({objective_.data.samples(), request_.most_samples,
                                      std::max(kLeastSamples, wanted + (2 * wanted / kHeldOutEvery))});
    if (samples < kLeastSamples)
      throw error(Code::data, "an audit needs at least {} samples, but has {}", kLeastSamples, samples);
    const Ints order = RandomStream(0, "audit").permutation(objective_.data.samples());
    const int64_t apart = ceil_div(samples, kHeldOutEvery + 2);
    show(std::span(order).subspan(2 * apart, samples - (2 * apart)), Use::fit);
    show(std::span(order).subspan(apart, apart), Use::hold_out);
    for_each_input([&](InputLeak& leak) {
      request_.before_each_batch();
      leak.solve();
    });
    show(std::span(order).first(apart), Use::test);
    return {{"version", kAuditVersion},
            {"model", part_.name},
            {"known_samples", samples - apart},
            {"tested_samples", apart},
            {"cuts", results()}};
  }

 private:
  enum class Use : uint8_t { fit, hold_out, test };

  void open_tap(const Experiment& experiment) {
    std::set<std::string> tensors;
    for (auto& [position, cut] : cuts_) {
      cut.tensors = tensors_across(objective_, position);
      // Those of an earlier model do not cross this one's cuts.
      std::erase_if(cut.tensors, [&](const std::string& name) { return !name.starts_with(part_.prefix); });
      tensors.insert(cut.tensors.begin(), cut.tensors.end());
    }
    const Training& training = experiment.phases.back().training;
    message_samples_ = ceil_div(training.batching.size_of(1), training.micro_batches);
    Objective tapped = objective_;
    if (labels_ == nullptr) tapped.losses.clear();
    tap_.emplace(std::move(tapped), Tap::Options{.tensors = {tensors.begin(), tensors.end()},
                                                 .codecs = experiment.codecs,
                                                 .message_samples = message_samples_,
                                                 .batch_size = training.batching.size_of(1)});
  }

  /// Of the fields that the model reads before this position.
  std::set<std::string> fields_before(int position) const {
    std::set<std::string> fields;
    for (const Operation& operation : std::span(part_.model.operations).first(position - part_.begin)) {
      for (const auto& [input, field] : part_.input_fields) {
        if (field != kPositionField && std::ranges::count(operation.inputs, input) > 0) fields.insert(field);
      }
    }
    return fields;
  }

  void find_leaks() {
    const TensorMap first = tap_->at(Ints(message_samples_, 0));
    for (const auto& entry : first) sample_values_ += entry.second.elements() / message_samples_;
    for (auto& [position, cut] : cuts_) {
      std::erase_if(cut.tensors, [&](const std::string& name) { return !first.contains(name); });
      std::vector<Shape> shapes;
      for (const std::string& name : cut.tensors)
        shapes.emplace_back(first.at(name).shape().begin() + 1, first.at(name).shape().end());
      if (shapes.empty()) continue;
      for (const std::string& name : fields_before(position)) {
        InputLeak leak(fields_.try_emplace(name, objective_, name).first->second, shapes);
        if (leak.can_be_measured()) cut.inputs.emplace(name, std::move(leak));
      }
    }
  }

  void for_each_input(const std::function<void(InputLeak&)>& visit) {
    for (auto& [position, cut] : cuts_) {
      for (auto& [name, leak] : cut.inputs) visit(leak);
    }
  }

  void show(std::span<const int64_t> rows, Use use) {
    const int64_t messages = kMostBatchValues / std::max<int64_t>(sample_values_ * message_samples_, 1);
    const int64_t batch =
        message_samples_ * std::clamp<int64_t>(messages, 1, ceil_div(256, message_samples_));
    for (int64_t first = 0; first < std::ssize(rows); first += batch) {
      request_.before_each_batch();
      show_batch(rows.subspan(first, std::min(batch, std::ssize(rows) - first)), use);
    }
  }

  void show_batch(std::span<const int64_t> rows, Use use) {
    const TensorMap tapped = tap_->at(rows);
    TensorMap targets;
    for (const auto& [name, field] : fields_) targets[name] = field.targets(rows);
    for (auto& [position, cut] : cuts_) {
      const Tensor values = side_by_side(tapped, cut.tensors, std::ssize(rows));
      for (auto& [name, leak] : cut.inputs) {
        if (use == Use::test) {
          leak.test(rows, values, targets[name]);
        } else {
          leak.learn(rows, values, targets[name], use == Use::hold_out);
        }
      }
      if (labels_ != nullptr) show_errors(cut, tapped, rows, use);
    }
  }

  void show_errors(Cut& cut, const TensorMap& tapped, std::span<const int64_t> rows, Use use) const {
    Names names;
    std::ranges::transform(cut.tensors, std::back_inserter(names), error_name);
    const Tensor errors = side_by_side(tapped, names, std::ssize(rows));
    if (!errors.defined()) return;
    const Tensor stored = labels_->gather(rows).cast(DType::i64);
    const Ints labels(stored.values<int64_t>().begin(), stored.values<int64_t>().end());
    if (use == Use::test) {
      cut.labels.test(errors, labels);
    } else {
      cut.labels.learn(errors, labels);
    }
  }

  Json results() const {
    Json results = Json::array();
    for (const auto& [position, cut] : cuts_) {
      Json inputs = Json::object();
      for (const std::string& name : fields_before(position)) inputs[name] = nullptr;
      for (const auto& [name, leak] : cut.inputs) {
        inputs[name] = leak.figures();
        inputs[name]["examples"] = leak.examples();
      }
      results.push_back({{"after", cut.layer},
                         {"is_used", cut.is_used},
                         {"inputs", inputs},
                         {"labels", cut.labels.figures()}});
    }
    return results;
  }

  const AuditRequest& request_;
  const Objective& objective_;
  const Part& part_;
  const Field* labels_;
  std::map<std::string, AuditedField> fields_;
  std::map<int, Cut> cuts_;
  std::optional<Tap> tap_;
  int64_t message_samples_ = 1;
  int64_t sample_values_ = 0;
};

}  // namespace

Json audit_cuts(const Experiment& experiment, const AuditRequest& request) {
  return Audit(experiment, request).run();
}

}  // namespace baton
