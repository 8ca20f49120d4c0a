#include "baton/orchestrator/audit/input_leak.h"

#include <fmt/ranges.h>
#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "baton/engine/text/chat_format.h"

namespace baton {
namespace {

constexpr size_t kExamples = 8;
constexpr int64_t kMostShownSide = 112;
constexpr size_t kMostShownValues = 12;
constexpr size_t kMostShownTokens = 60;
/// The search through a large vocabulary is slow.
constexpr double kMostTestedTokens = 3000;

/// With a column for each of the tensor's rows.
Eigen::Map<Eigen::ArrayXXf> columns_of(const Tensor& matrix) {
  return {matrix.values<float>().data(), matrix.shape()[1], matrix.shape()[0]};
}

double squared_distance(const Tensor& a, const Tensor& b) {
  return (columns_of(a) - columns_of(b)).square().cast<double>().sum();
}

double decibels(double squared_error) { return -10 * std::log10(std::max(squared_error, 1e-10)); }

}  // namespace

AuditedField::AuditedField(const Objective& objective, const std::string& name)
    : field_(*objective.data.find(name)), lengths_(objective.data.lengths) {
  for (const auto& [field, lookup] : objective.lookups()) {
    const Tensor& table = objective.model.weights.at(lookup->inputs[0]).value;
    if (field != name || is_tokens() || table.shape().size() != 2) continue;
    table_ = table.clone();
    auto embeddings = columns_of(table_);
    embeddings.colwise() -= embeddings.rowwise().mean().eval();
    embeddings.rowwise() /= embeddings.matrix().colwise().norm().array().max(1e-20F).eval();
  }
}

Shape AuditedField::shape() const {
  const Shape sample(field_.values.shape().begin() + 1, field_.values.shape().end());
  return is_tokens() ? Shape{element_count(sample), table_.shape()[1]} : sample;
}

Tensor AuditedField::targets(std::span<const int64_t> rows) const {
  const Tensor stored = field_.gather(rows);
  const Shape flat = {std::ssize(rows), element_count(shape())};
  if (!is_tokens()) {
    const Tensor values = stored.cast(DType::f32).clone().reshaped(flat);
    if (field_.pictures) columns_of(values) /= 255;
    return values;
  }
  const Tensor embeddings({DType::f32, {stored.elements(), table_.shape()[1]}});
  for (int64_t at = 0; at < stored.elements(); ++at)
    embeddings.rows(at, 1).assign(table_.rows(static_cast<int64_t>(stored.at(at)), 1));
  return embeddings.reshaped(flat);
}

Ints AuditedField::tokens(int64_t row) const {
  const Tensor stored = field_.gather({&row, 1}).cast(DType::i64);
  Ints tokens(stored.values<int64_t>().begin(), stored.values<int64_t>().end());
  if (field_.is_padded() && !lengths_.empty()) tokens.resize(lengths_[row]);
  return tokens;
}

Ints AuditedField::nearest_tokens(const Tensor& embeddings) const {
  const Tensor likeness = matrix_product(embeddings, false, table_, true);
  Ints tokens(embeddings.shape()[0]);
  for (int64_t at = 0; at < std::ssize(tokens); ++at) columns_of(likeness).col(at).maxCoeff(&tokens[at]);
  return tokens;
}

Json AuditedField::show(const Tensor& values) const {
  const Shape size = shape();
  const std::span<const float> all = values.values<float>();
  if (!field_.pictures || size.size() != 3)
    return fmt::format("{:.3g}", fmt::join(all.first(std::min(all.size(), kMostShownValues)), ", "));
  const int64_t step = ceil_div(std::max(size[1], size[2]), kMostShownSide);
  Ints pixels;
  for (int64_t row = 0; row < size[1]; row += step) {
    for (int64_t column = 0; column < size[2]; column += step) {
      for (int64_t channel = 0; channel < 3; ++channel)
        pixels.push_back(std::lround(255 * all[(((channel % size[0] * size[1]) + row) * size[2]) + column]));
    }
  }
  return {{"width", ceil_div(size[2], step)}, {"pixels", pixels}};
}

Json AuditedField::show(const Ints& tokens) const {
  const auto shown = std::span(tokens).first(std::min(tokens.size(), kMostShownTokens));
  const Encoding& encoding = field_.encoding;
  if (encoding.tokenizer) return ChatFormat(*encoding.tokenizer).tokenizer().decode(shown);
  if (encoding.names.empty()) return fmt::format("{}", fmt::join(shown, " "));
  std::string text;
  for (const int64_t token : shown) text += token < std::ssize(encoding.names) ? encoding.names[token] : "?";
  return text;
}

InputLeak::InputLeak(const AuditedField& field, const std::vector<Shape>& cut) : field_(field) {
  const Shape shape = field.shape();
  if (!field.is_tokens()) decoders_.push_back({CutDecoder(rows_of_whole(cut, shape))});
  if (auto rows = field.is_tokens() ? rows_of_tokens(cut, shape) : rows_of_patches(cut, shape))
    decoders_.push_back({CutDecoder(*std::move(rows))});
}

int64_t InputLeak::wanted_samples() const {
  int64_t most = 0;
  for (const Attempt& attempt : decoders_) most = std::max(most, attempt.decoder.wanted_samples());
  return most;
}

void InputLeak::learn(std::span<const int64_t> rows, const Tensor& cut, const Tensor& targets,
                      bool is_held_out) {
  for (Attempt& attempt : decoders_) attempt.decoder.learn(cut, targets, is_held_out);
  learned_ += std::ssize(rows);
  if (!field_.is_tokens()) {
    sums_.resize(targets.shape()[1]);
    Eigen::Map<Eigen::ArrayXd>(sums_.data(), targets.shape()[1]) +=
        columns_of(targets).cast<double>().rowwise().sum();
    return;
  }
  for (const int64_t row : rows) {
    for (const int64_t token : field_.tokens(row)) {
      sums_.resize(std::max<size_t>(sums_.size(), token + 1));
      ++sums_[token];
    }
  }
}

void InputLeak::solve() {
  for (Attempt& attempt : decoders_) attempt.decoder.solve();
}

void InputLeak::test_tokens(Attempt& attempt, int64_t row, const Tensor& decoded) {
  if (tested_ >= kMostTestedTokens) return;
  const Ints tokens = field_.tokens(row);
  const Ints found = field_.nearest_tokens(decoded.reshaped(field_.shape()).rows(0, std::ssize(tokens)));
  const int64_t commonest = std::ranges::max_element(sums_) - sums_.begin();
  for (size_t at = 0; at < tokens.size(); ++at) {
    attempt.errors += found[at] == tokens[at] ? 0 : 1;
    guess_errors_ += commonest == tokens[at] ? 0 : 1;
    ++tested_;
  }
  if (attempt.examples.size() < kExamples / 2)
    attempt.examples.push_back(Json::array({field_.show(tokens), field_.show(found)}));
}

void InputLeak::test(std::span<const int64_t> rows, const Tensor& cut, const Tensor& targets) {
  const Tensor guess = Tensor::zeros(targets.type());
  if (!field_.is_tokens()) {
    const Eigen::Map<const Eigen::ArrayXd> sums(sums_.data(), targets.shape()[1]);
    columns_of(guess).colwise() = (sums / static_cast<double>(learned_)).cast<float>();
    guess_errors_ += squared_distance(guess, targets);
    tested_ += static_cast<double>(targets.elements());
  }
  for (Attempt& attempt : decoders_) {
    const Tensor decoded = guess.clone();
    attempt.decoder.decode(cut, decoded);
    if (field_.field().pictures) columns_of(decoded) = columns_of(decoded).max(0).min(1);
    for (int64_t at = 0; at < std::ssize(rows); ++at) {
      if (field_.is_tokens()) {
        test_tokens(attempt, rows[at], decoded.rows(at, 1));
        continue;
      }
      attempt.errors += squared_distance(decoded.rows(at, 1), targets.rows(at, 1));
      if (attempt.examples.size() < kExamples)
        attempt.examples.push_back(
            Json::array({field_.show(targets.rows(at, 1)), field_.show(decoded.rows(at, 1))}));
    }
  }
}

const InputLeak::Attempt& InputLeak::best() const {
  return *std::ranges::min_element(decoders_, {}, &Attempt::errors);
}

Json InputLeak::figures() const {
  const double found = best().errors / tested_;
  const double guessed = guess_errors_ / tested_;
  Json figures = field_.is_tokens() ? Json{{"tokens_recovered", 1 - found}, {"tokens_guessed", 1 - guessed}}
                                    : Json{{"error", found}, {"guess_error", guessed}};
  if (const std::string why = best().decoder.weakness(); !why.empty()) figures["weak_because"] = why;
  if (field_.field().pictures)
    figures.update({{"psnr_db", decibels(found)}, {"guess_psnr_db", decibels(guessed)}});
  return figures;
}

Json InputLeak::examples() const { return best().examples; }

}  // namespace baton
