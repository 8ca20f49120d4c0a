#include "baton/engine/losses/soft_targets.h"

#include <cmath>

#include "baton/engine/losses/head.h"
#include "baton/engine/losses/items.h"
#include "baton/engine/primitives/formulas.h"

namespace baton {
namespace {

float temperature_of(const Loss& loss) {
  if (const auto* options = std::get_if<KdOptions>(&loss.options)) return options->temperature;
  if (const auto* options = std::get_if<DkdOptions>(&loss.options)) return options->temperature;
  return std::get<DistOptions>(loss.options).temperature;
}

/// 0 if all of the target's logits reach the term.
int64_t top_k_of(const Loss& loss) {
  const auto* options = std::get_if<KdOptions>(&loss.options);
  return options == nullptr ? 0 : options->top_k;
}

/// Without the classes that only pad a head.
Value shared_classes(const Loss& loss, const Value& scores) {
  return scores.dim(-1) == loss.classes ? scores : ops::narrow(scores, -1, 0, loss.classes);
}

/// The log-probabilities of these classes, and then that of all others together. That is summed from its
/// parts, since 1 less the chosen ones can round to below zero.
Value with_tail(const Value& all, const Value& classes) {
  const Value places = ops::flat_indices(all.shape(), classes, all.rank() - 1);
  const Value ones = ops::expand(ops::scalar(all, 1), classes.shape());
  const Value marks = ops::reshape(ops::scatter_add(ones, places, 0, {all.elements()}), all.shape());
  const Value rest = ops::where(ops::cast(marks, DType::boolean), ops::scalar(all, formula::kNoLogit), all);
  const Value highest = stop_gradient(ops::reduce("ReduceMax", rest, {-1}));
  const Value tail = ops::log(ops::sum(ops::exp(rest - highest), {-1})) + highest;
  return ops::concat({ops::gather_elements(all, classes, -1), tail}, -1);
}

// Of a large vocabulary, the top classes travel as bytes: two for each log-probability, which so is a
// multiple of 1/1024 from -64 to 0, and as few as a class needs. Unlike bf16, that gives every probability to
// 0.05%. The rounding is part of the graph, so it is the same with a cut and without.
constexpr double kStepsInOne = 1024;
constexpr int64_t kProbabilityBytes = 2;

int64_t bytes_for_class(const Loss& loss) { return loss.classes > 1 << 16 ? 3 : 2; }

/// Whole numbers as floats, to their lowest bytes, then their next ones, and so on.
void append_bytes(Value numbers, int64_t count, Values& bytes) {
  for (int64_t byte = 0; byte < count; ++byte) {
    const Value higher = ops::map("Floor", {numbers / 256});
    bytes.push_back(ops::cast(numbers - (higher * 256), DType::u8));
    numbers = higher;
  }
}

Values to_bytes(const Loss& loss, const TopClasses& top) {
  const int64_t top_k = top_k_of(loss);
  const Value steps = ops::narrow(top.log_probabilities, -1, 0, top_k) * -kStepsInOne;
  Values bytes;
  append_bytes(ops::map("Round", {ops::clip(steps, 0, 65535)}), kProbabilityBytes, bytes);
  append_bytes(as_floats(top.classes), bytes_for_class(loss), bytes);
  return {ops::concat(bytes, -1), ops::narrow(top.log_probabilities, -1, top_k, 1)};
}

TopClasses from_bytes(const Loss& loss, const Values& condensed) {
  const int64_t top_k = top_k_of(loss);
  const Value bytes = as_floats(condensed[0]);
  const auto numbers = [&](int64_t first, int64_t count) {
    Value sum = ops::narrow(bytes, -1, (first + count - 1) * top_k, top_k);
    for (int64_t byte = first + count - 2; byte >= first; --byte)
      sum = (sum * 256) + ops::narrow(bytes, -1, byte * top_k, top_k);
    return sum;
  };
  const Value rounded = ops::concat({numbers(0, kProbabilityBytes) / -kStepsInOne, condensed[1]}, -1);
  // The softmax makes them add up to 1 again.
  return {.log_probabilities = ops::softmax(rounded, -1, true),
          .classes = ops::cast(numbers(kProbabilityBytes, bytes_for_class(loss)), DType::i64)};
}

Value ensemble_of(const Loss& loss, const Values& targets) {
  if (targets.size() == 1) return targets[0];
  const bool are_logits = loss.traits().compares == LossTraits::Compares::logits;
  Values parts;
  for (const Value& target : targets) parts.push_back(are_logits ? softened(loss, target) : target);
  // An ensemble of scores is the mean of their probabilities, taken in log space.
  Value highest = parts[0];
  for (const Value& part : parts) highest = ops::map("Max", {highest, part});
  for (size_t i = 0; i < parts.size(); ++i)
    parts[i] = (are_logits ? ops::exp(parts[i] - highest) : parts[i]) * loss.targets[i].share;
  return are_logits ? (ops::log(ops::add_all(parts)) + highest) * temperature_of(loss) : ops::add_all(parts);
}

TopClasses top_of_logits(const Loss& loss, const Value& logits) {
  const Value order =
      logits.builder().add("ArgSort", {shared_classes(loss, logits)}, {{"descending", int64_t{1}}})[0];
  const Value classes = ops::narrow(order, -1, 0, top_k_of(loss));
  return {.log_probabilities = with_tail(softened(loss, logits), classes), .classes = classes};
}

/// For each class, from log-probabilities.
Value chosen_divergence(const KdOptions& options, const Value& teacher, const Value& student) {
  if (options.divergence == KdOptions::Divergence::forward) return divergence(teacher, student);
  if (options.divergence == KdOptions::Divergence::reverse) return divergence(student, teacher);
  const Value highest = stop_gradient(ops::map("Max", {teacher, student}));
  const Value of_teacher = ops::exp(teacher - highest) * options.beta;
  const Value mixture = ops::log(of_teacher + (ops::exp(student - highest) * (1 - options.beta))) + highest;
  const Value from_teacher = divergence(teacher, mixture) * options.beta;
  return from_teacher + (divergence(student, mixture) * (1 - options.beta));
}

OnPolicy read_on_policy(Setting& setting) {
  setting.allow({"share", "max_tokens", "temperature"});
  return {.share = setting.get("share", 0.5).number(kFraction),
          .most_tokens = setting.get("max_tokens", 64).integer({.low = 1, .high = 1 << 16}),
          .temperature = setting.get("temperature", 1).number({.low = 0, .high = 100})};
}

}  // namespace

const Setting& read_option(Setting& setting, Names& keys, const char* key, const Setting& fallback) {
  keys.emplace_back(key);
  return setting.get(key, fallback);
}

float read_temperature(Setting& setting, Names& keys, double usual) {
  return static_cast<float>(
      read_option(setting, keys, "temperature", usual).number({.low = 1e-3, .high = 1e4}));
}

void read_mask(Loss& loss, Setting& setting, Names& keys) {
  keys.insert(keys.end(), {"mask", "mask_value"});
  if (setting.find("mask") == nullptr && setting.find("mask_value") == nullptr) return;
  loss.item_field = setting.at("mask").text();
  loss.skipped_value = setting.get("mask_value", 0).integer({});
}

Value softened(const Loss& loss, const Value& scores) {
  return ops::softmax(shared_classes(loss, scores) / temperature_of(loss), -1, true);
}

double squared_temperature(const Loss& loss) {
  return static_cast<double>(temperature_of(loss)) * temperature_of(loss);
}

Value divergence(const Value& target, const Value& prediction) {
  const Value chances = ops::exp(target);
  const Value zero = ops::scalar(target, 0);
  return chances * ops::where(ops::equal(chances, zero), zero, target - prediction);
}

void read_kd(Loss& loss, Setting& setting, Names& keys) {
  KdOptions options{.temperature = read_temperature(setting, keys, 4),
                    .top_k = read_option(setting, keys, "top_k", 0).integer(kCountOrZero)};
  const Names kinds = {"forward", "reverse", "jsd"};
  const std::string kind = read_option(setting, keys, "divergence", kinds[0]).choice(kinds);
  options.divergence = static_cast<KdOptions::Divergence>(std::ranges::find(kinds, kind) - kinds.begin());
  keys.insert(keys.end(), {"beta", "on_policy"});
  if (options.divergence == KdOptions::Divergence::jsd) {
    options.beta = static_cast<float>(setting.get("beta", 0.5).number({.low = 1e-3, .high = 0.999}));
  } else if (const Setting* beta = setting.find("beta")) {
    throw beta->fault(Code::key, "'beta' needs 'divergence: jsd'");
  }
  if (Setting* on_policy = setting.find("on_policy")) options.on_policy = read_on_policy(*on_policy);
  loss.options = options;
  read_mask(loss, setting, keys);
}

void fit_logits(Loss& loss, const TensorType& prediction, const TensorType& target) {
  Shape ours = prediction.shape;
  Shape theirs = target.shape;
  if (ours.size() < 2 || ours.size() > 3 || ours.back() < 2)
    throw error(Code::shape, "needs [batch, classes] or [batch, steps, classes], but the prediction is {}",
                to_string(ours))
        .hint("for one output, take 'binary_cross_entropy' with the teacher as its 'target'");
  const auto* options = std::get_if<KdOptions>(&loss.options);
  const bool has_tokens = options != nullptr && options->tokens > 0 && ours.size() == 3 && theirs.size() == 3;
  if (has_tokens && std::min(ours.back(), theirs.back()) >= options->tokens)
    ours.back() = theirs.back() = std::min(ours.back(), theirs.back());
  if (ours != theirs) {
    const bool classes_differ = ours.size() == theirs.size() && ours.back() != theirs.back();
    throw error(Code::shape, "the prediction is {}, but the target is {}{}", to_string(prediction.shape),
                to_string(target.shape),
                classes_differ ? fmt::format(": {} classes against {}", ours.back(), theirs.back()) : "");
  }
  loss.classes = ours.back();
  loss.items_per_sample = ours.size() == 3 ? ours[1] : 1;
  const int64_t top_k = top_k_of(loss);
  if (top_k == 1 || top_k > loss.classes)
    throw error(Code::value, "'top_k' must be from 2 to the {} classes, but is {}", loss.classes, top_k);
}

Values condense_targets(const Loss& loss, const Values& targets, const Value& items) {
  if (targets.empty()) return {};
  const Value joined = ensemble_of(loss, targets);
  if (top_k_of(loss) == 0) return {joined};
  const Values listed = chunked_top(loss, joined, items);
  const TopClasses top =
      listed.empty() ? top_of_logits(loss, joined) : TopClasses{ops::softmax(listed[0], -1, true), listed[1]};
  return loss.classes < kManyClasses ? Values{top.log_probabilities, top.classes} : to_bytes(loss, top);
}

TopClasses top_classes(const Loss& loss, const Values& condensed) {
  return loss.classes < kManyClasses ? TopClasses{condensed[0], condensed[1]} : from_bytes(loss, condensed);
}

Value kd_sum(const Loss& loss, const LossInputs& inputs) {
  const auto& options = std::get<KdOptions>(loss.options);
  Value teacher;
  Value student;
  if (options.top_k == 0) {
    student = softened(loss, inputs.prediction);
    teacher = softened(loss, stop_gradient(as_floats(inputs.target[0])));
  } else {
    const TopClasses top = top_classes(loss, inputs.target);
    student = inputs.head.values ? ops::softmax(inputs.head.values, -1, true)
                                 : with_tail(softened(loss, inputs.prediction), top.classes);
    teacher = stop_gradient(top.log_probabilities);
  }
  return counted_total(
      loss, ops::sum(chosen_divergence(options, teacher, student), {-1}) * squared_temperature(loss),
      inputs.items);
}

}  // namespace baton
