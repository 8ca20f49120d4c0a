// How much of one input field can be rebuilt from one cut.
#pragma once

#include "baton/engine/model/objective.h"
#include "baton/orchestrator/audit/decoder.h"
#include "baton/orchestrator/records/run_log.h"

namespace baton {

/// A field as a decoder is to give it: numbers as they are, pictures from 0 to 1, and tokens as their
/// embeddings.
class AuditedField {
 public:
  /// The objective must outlive it.
  AuditedField(const Objective& objective, const std::string& name);

  const Field& field() const { return field_; }
  bool is_tokens() const { return table_.defined(); }
  /// Of one sample's targets.
  Shape shape() const;
  /// [samples, values].
  Tensor targets(std::span<const int64_t> rows) const;
  /// A row's tokens, without padding.
  Ints tokens(int64_t row) const;
  /// For each embedding of one sample, the token whose own is most like it.
  Ints nearest_tokens(const Tensor& embeddings) const;

  /// For the report: a picture's pixels, or else text.
  Json show(const Tensor& values) const;
  Json show(const Ints& tokens) const;

 private:
  const Field& field_;
  const Ints& lengths_;
  /// The embeddings, less their mean and with a length of 1.
  Tensor table_;
};

class InputLeak {
 public:
  /// `cut` has the shapes of one sample's tensors.
  InputLeak(const AuditedField& field, const std::vector<Shape>& cut);

  /// False for tokens at a cut that no longer has one vector for each.
  bool can_be_measured() const { return !decoders_.empty(); }
  int64_t wanted_samples() const;
  /// `cut` is [samples, values], and `targets` those of the same rows.
  void learn(std::span<const int64_t> rows, const Tensor& cut, const Tensor& targets, bool is_held_out);
  void solve();
  void test(std::span<const int64_t> rows, const Tensor& cut, const Tensor& targets);

  /// Of its best decoder, beside those of guessing.
  Json figures() const;
  /// Some of the tested samples: each original, and what that decoder makes of it.
  Json examples() const;

 private:
  struct Attempt {
    CutDecoder decoder;
    /// Squared errors, or wrong tokens.
    double errors = 0;
    Json examples = Json::array();
  };

  void test_tokens(Attempt& attempt, int64_t row, const Tensor& decoded);
  const Attempt& best() const;

  const AuditedField& field_;
  std::vector<Attempt> decoders_;
  /// To guess from: the sum of each value, or the count of each token.
  std::vector<double> sums_;
  int64_t learned_ = 0;
  double guess_errors_ = 0;
  /// Values or tokens.
  double tested_ = 0;
};

}  // namespace baton
