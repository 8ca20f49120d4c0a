#include "baton/engine/model/fine_tuning.h"

#include <fnmatch.h>
#include <algorithm>
#include <cmath>
#include "baton/engine/base/reference.h"
#include "baton/engine/model/initializer.h"
#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

bool matches(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

/// The items of a list, or the one value.
std::list<Setting> patterns_of(Setting& setting) {
  return setting.is_scalar() ? std::list{setting} : setting.items();
}

void check_not_empty(const Setting& pattern) {
  if (pattern.kind() != Setting::Kind::null && !pattern.text().empty()) return;
  throw pattern.fault(Code::value, "a pattern is empty")
      .hint("YAML needs quotes around a pattern that starts with '!' or '*'");
}

void freeze_statistics(Model& model) {
  for (const Operation& operation : model.operations) {
    if (operation.type != "BatchNormalization" || operation.inputs.size() < 5) continue;
    const auto scale = model.weights.find(operation.inputs[1]);
    if (scale == model.weights.end() || scale->second.role != Role::frozen) continue;
    for (const size_t input : {3, 4}) {
      const auto found = model.weights.find(operation.inputs[input]);
      if (found != model.weights.end() && found->second.role == Role::statistic)
        found->second.role = Role::frozen;
    }
  }
}

bool is_statistic(const Model& model, const std::string& name) {
  return std::ranges::any_of(model.operations, [&](const Operation& operation) {
    return operation.type == "BatchNormalization" && operation.inputs.size() == 5 &&
           (operation.inputs[3] == name || operation.inputs[4] == name);
  });
}

void freeze_all(Model& model, const std::set<std::string>& names) {
  for (const std::string& name : names) model.weights.at(name).role = Role::frozen;
}

/// How a model reads one weight.
struct Uses {
  /// The products and convolutions that take it as their weight.
  std::vector<Operation*> products;
  std::set<bool> transposed;
  const Operation* other = nullptr;

  bool adaptable() const { return other == nullptr && transposed.size() == 1; }
};

/// Follows each weight with two or more axes through the operations that only rename or transpose it.
std::map<std::string, Uses> trace_uses(Model& model, const std::set<std::string>& weights) {
  struct View {
    std::string weight;
    bool is_matrix = false;
    bool swapped = false;
  };
  std::map<std::string, View> views;
  std::map<std::string, Uses> uses;
  for (const std::string& name : weights) {
    const size_t rank = model.weights.at(name).value.shape().size();
    if (rank >= 2) views[name] = {name, rank == 2};
  }
  for (Operation& operation : model.operations) {
    const std::string& type = operation.type;
    for (size_t input = 0; input < operation.inputs.size(); ++input) {
      const auto found = views.find(operation.inputs[input]);
      if (found == views.end() || !reads_values(type, input)) continue;
      View view = found->second;
      Uses& use = uses[view.weight];
      const bool is_product = view.is_matrix && (type == "MatMul" || type == "Gemm");
      if (type == "Identity" || type == "Cast" || type == "CastLike" ||
          (type == "Transpose" && view.is_matrix)) {
        view.swapped ^= type == "Transpose" && operation.attributes.ints("perm", {}) != Ints{0, 1};
        views[operation.outputs[0]] = view;
      } else if (input == 1 &&
                 (is_product || (type == "Conv" && operation.attributes.integer("group", 1) == 1))) {
        use.products.push_back(&operation);
        use.transposed.insert(is_product && view.swapped == operation.attributes.flag("transB"));
      } else {
        use.other = &operation;
      }
    }
  }
  return uses;
}

std::string module_of(const std::string& weight) {
  return weight.ends_with(".weight") ? weight.substr(0, weight.rfind('.')) : weight;
}

std::set<std::string> choose_targets(const Model& model, Setting* targets,
                                     const std::map<std::string, Uses>& uses) {
  std::set<std::string> chosen;
  Names adaptable;
  for (const auto& [name, use] : uses) {
    if (!use.adaptable()) continue;
    adaptable.push_back(name);
    if (targets == nullptr && model.weights.at(name).value.shape().size() == 2) chosen.insert(name);
  }
  if (targets == nullptr) return chosen;
  for (const Setting& target : patterns_of(*targets)) {
    const Operation* obstacle = nullptr;
    bool found = false;
    for (const auto& [name, use] : uses) {
      const std::string module = module_of(name);
      if (!matches(target.text(), name) && !matches(target.text(), module) &&
          !matches("*." + target.text(), module))
        continue;
      if (use.adaptable()) chosen.insert(name);
      found = found || use.adaptable();
      obstacle = use.other;
    }
    if (found) continue;
    if (obstacle != nullptr) {
      throw target
          .fault(Code::value, "the target '{}' is read by {}, which cannot take an adapter", target.text(),
                 obstacle->label)
          .hint("adapters fit weights that only matrix products or ungrouped convolutions read");
    }
    throw target
        .fault(Code::value, "the target '{}' matches no weight of a product or convolution", target.text())
        .hint(suggest(target.text(), adaptable));
  }
  return chosen;
}

Tensor merged_weight(const Tensor& base, const Adapter& adapter, const Tensor& down, const Tensor& up) {
  const int64_t outputs = up.shape()[0];
  const int64_t rank = up.shape()[1];
  const int64_t inputs = down.elements() / rank;
  return computed_floats(base.shape(), [=](int64_t first, std::span<float> merged) {
    const auto left = up.values<float>();
    const auto right = down.values<float>();
    read_floats(base, first, merged);
    const int64_t width = adapter.transposed ? outputs : inputs;
    std::vector<float> sums;
    // A run within one row at a time, so that the inner loop has no division and no chain of additions.
    for (int64_t done = 0; done < std::ssize(merged); done += std::ssize(sums)) {
      const int64_t row = (first + done) / width;
      const int64_t column = (first + done) % width;
      sums.assign(std::min(width - column, std::ssize(merged) - done), 0);
      for (int64_t k = 0; k < rank; ++k) {
        const float factor = adapter.transposed ? right[(k * inputs) + row] : left[(row * rank) + k];
        const float* others = adapter.transposed ? &left[(column * rank) + k] : &right[(k * inputs) + column];
        const int64_t stride = adapter.transposed ? rank : 1;
        for (int64_t i = 0; i < std::ssize(sums); ++i) sums[i] += factor * others[i * stride];
      }
      for (int64_t i = 0; i < std::ssize(sums); ++i) merged[done + i] += adapter.scale * sums[i];
    }
  });
}

}  // namespace

Names matching_names(Setting& patterns, const Names& parameters) {
  Names matched;
  for (const Setting& pattern : patterns_of(patterns)) {
    check_not_empty(pattern);
    if (pattern.text().starts_with('!')) {
      throw pattern.fault(Code::value, "a pattern cannot exclude here, as '{}' would", pattern.text())
          .hint("name those parameters in a later group");
    }
    const size_t before = matched.size();
    std::ranges::copy_if(parameters, std::back_inserter(matched),
                         [&](const std::string& name) { return matches(pattern.text(), name); });
    if (matched.size() > before) continue;
    throw pattern.fault(Code::value, "the pattern '{}' matches no parameter that is trained", pattern.text())
        .hint(suggest(pattern.text(), parameters));
  }
  if (matched.empty()) throw patterns.fault(Code::value, "the list of patterns is empty");
  return matched;
}

void freeze(Model& model, Setting& frozen, const std::set<std::string>& imported) {
  const Names words = {"true", "True", "TRUE", "yes", "on", "false", "False", "FALSE", "no", "off"};
  if (frozen.is_scalar() && std::ranges::count(words, frozen.text()) > 0) {
    if (frozen.boolean()) freeze_all(model, imported);
    return;
  }
  const std::list<Setting> patterns = patterns_of(frozen);
  std::ranges::for_each(patterns, check_not_empty);
  const Names names = keys_of(model.state());
  std::set<std::string> chosen;
  if (!patterns.empty() && patterns.front().text().starts_with('!') && model.adapters.empty())
    chosen.insert(names.begin(), names.end());
  for (const Setting& pattern : patterns) {
    const bool excludes = pattern.text().starts_with('!');
    const std::string glob = pattern.text().substr(excludes ? 1 : 0);
    Names matched;
    std::ranges::copy_if(names, std::back_inserter(matched),
                         [&](const std::string& name) { return matches(glob, name); });
    if (matched.empty()) {
      throw pattern.fault(Code::value, "the pattern '{}' matches no parameter", pattern.text())
          .hint(suggest(glob, names));
    }
    for (const std::string& name : matched) {
      chosen.insert(name);
      if (!excludes) continue;
      chosen.erase(name);
      // This overrules `lora` or, by its exact name, an importer that took a parameter for a buffer.
      Role& role = model.weights.at(name).role;
      if (role == Role::frozen && (name == glob || !model.adapters.empty()))
        role = is_statistic(model, name) ? Role::statistic : Role::parameter;
    }
  }
  freeze_all(model, chosen);
  freeze_statistics(model);
}

void add_adapters(Model& model, Setting& lora, const std::set<std::string>& imported, uint64_t seed,
                  const std::set<std::string>& exempt) {
  lora.allow({"rank", "alpha", "dropout", "targets"});
  const auto dropout = static_cast<float>(lora.get("dropout", 0).number(kBelowOne));
  const int64_t rank = lora.get("rank", 8).integer({.low = 1, .high = 4096});
  const auto scale =
      static_cast<float>(lora.get("alpha", rank).number(kPositive) / static_cast<double>(rank));
  const std::map<std::string, Uses> uses = trace_uses(model, imported);
  std::set<std::string> targets = choose_targets(model, lora.find("targets"), uses);
  if (lora.find("targets") == nullptr)
    std::erase_if(targets, [&](const std::string& name) { return exempt.contains(name); });
  if (targets.empty())
    throw lora.fault(Code::value, "no weight is chosen for an adapter").hint("name some in 'targets'");
  freeze_all(model, imported);
  for (const std::string& name : targets) {
    const Uses& use = uses.at(name);
    const Adapter adapter{module_of(name) + ".lora_A.weight", module_of(name) + ".lora_B.weight", scale,
                          *use.transposed.begin(), dropout};
    if (model.weights.contains(adapter.down) || model.weights.contains(adapter.up)) {
      throw lora.fault(Code::value, "the model already has a weight '{}'", adapter.down);
    }
    Shape down = model.weights.at(name).value.shape();
    if (adapter.transposed) std::swap(down[0], down[1]);
    Shape up(down.size(), 1);
    up[0] = std::exchange(down[0], rank);
    up[1] = rank;
    const double bound = std::sqrt(static_cast<double>(rank) / static_cast<double>(element_count(down)));
    model.weights[adapter.down] = {
        draw({Distribution::Kind::uniform, bound}, down, seed, adapter.down).moved_to(nullptr)};
    model.weights[adapter.up] = {Tensor::zeros({DType::f32, up})};
    model.adapters[name] = adapter;
    for (Operation* product : use.products) product->adapted = name;
  }
}

void merge_adapters(Model& model) {
  for (const auto& [name, adapter] : std::exchange(model.adapters, {})) {
    const Tensor down = model.weights.extract(adapter.down).mapped().value.moved_to(nullptr);
    const Tensor up = model.weights.extract(adapter.up).mapped().value.moved_to(nullptr);
    Tensor& weight = model.weights.at(name).value;
    // A weight that was in memory stays there, and a reference gives another.
    const Tensor merged = merged_weight(weight, adapter, down, up);
    weight = is_reference(weight) ? merged : merged.moved_to(nullptr);
  }
  for (Operation& operation : model.operations) operation.adapted.clear();
}

}  // namespace baton
