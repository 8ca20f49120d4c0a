// Samples as named fields, each an array with one row for each sample. A field is in memory, or is loaded
// when it is needed.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include "baton/engine/samples/encoding.h"

namespace baton {

inline constexpr const char* kInputField = "input";
inline constexpr const char* kLabelField = "label";
inline constexpr const char* kBoxesField = "boxes";
/// In rows of several samples: each token's place in its own.
inline constexpr const char* kPositionField = "position";
inline constexpr int64_t kNoLabel = -100;

/// The data sets of a block, as indices.
enum Source : uint8_t { kTraining, kTest, kValidation };
inline constexpr std::array kSources = {kTraining, kTest, kValidation};
template <typename T>
using BySource = std::array<T, kSources.size()>;
/// "training", "test" or "validation".
const char* name_of(Source source);

/// Throws if a value of that sample is not allowed.
using ValueCheck = std::function<void(double value, int64_t sample)>;

struct Field {
  std::string name;
  /// As stored. Pictures stay from 0 to 255 until the graph turns them into floats in 0..1. Where only its
  /// type is known, or it has `load`, the tensor is not defined.
  Tensor values;
  bool pictures = false;
  std::filesystem::path file;
  SourceLocation where;
  /// The device that holds its values, if they are not here.
  std::string owner;
  Encoding encoding;
  /// Fills `out`, which has one row. Any thread may call it.
  std::function<void(int64_t row, const Draw& draw, const Tensor& out)> load;
  /// Stands for all that `load` reads.
  uint64_t loaded_checksum = 0;
  /// Of a table's ids: each as it is written.
  std::shared_ptr<const Names> spellings;
  /// Set if a program supplies the samples, which may differ each time and be slow to make. `load` applies
  /// these checks. They are all added while the experiment is read, before any other thread loads.
  std::shared_ptr<std::vector<ValueCheck>> checks_on_load;
  /// May be set with `load`, where each call of the source costs much. It fetches these rows of all the
  /// data's fields together, for the loads that follow on this thread.
  std::function<void(std::span<const int64_t> rows, const Draw& draw)> fetch_rows;

  /// Whether it is [samples, steps], and Dataset::lengths says where each row's padding begins.
  bool is_padded() const {
    return encoding.kind == Encoding::Kind::chat || encoding.kind == Encoding::Kind::sentences;
  }
  bool is_supplied() const { return checks_on_load != nullptr; }
  bool is_here() const { return values.defined() || load; }
  int64_t samples() const { return values.shape()[0]; }
  /// The stored type of `samples` rows.
  TensorType batch_type(int64_t samples) const;
  void read(int64_t row, const Draw& draw, const Tensor& out) const;
  Tensor gather(std::span<const int64_t> rows, const Draw& draw = {}) const;
  /// Calls `visit` with each value and its sample, if they are here.
  void for_each_value(const std::function<void(double value, int64_t sample)>& visit) const;
  /// Checks all values now, or those of a supplied field as they are loaded. So `check` must own what it
  /// uses.
  void check_values(ValueCheck check) const;
  uint64_t checksum() const;
};

struct Dataset {
  std::vector<Field> fields;
  /// The bad samples that were left out.
  int64_t skipped = 0;
  /// If its rows end in padding: the length of each without that.
  Ints lengths;
  /// Of `chat` data that has prompts without answers: which rows those are. An empty answer stands in for
  /// theirs.
  std::vector<bool> lacks_answer;

  int64_t samples() const { return fields.empty() ? 0 : fields[0].samples(); }
  /// Null if there is none.
  const Field* find(std::string_view name) const;
};

Dataset take_rows(Dataset data, const Ints& rows);
/// The samples of one field after those of the other.
Field joined(Field first, const Field& second);
/// A field of [samples, channels, height, width] after these transforms.
Field with_steps(Field field, const PictureSteps& steps);

/// A field of [samples, height, width, channels] with its channels first.
Field with_channels_first(Field field);
/// Whether samples of this shape are more likely pictures with their channels last than first.
bool seems_channels_last(const Shape& shape);
inline constexpr const char* kChannelsHint =
    "if these are pictures with their channels last, add 'channels: last' to the source";

/// Throws if a source was read and is empty, which only one client's of many may be.
void check_has_samples(const Dataset& data);

/// Throws unless `other` has each field of `reference`, with samples of the same type. Bytes are widened to
/// match.
void check_same_fields(const Dataset& reference, Dataset& other, const Setting& other_source);

}  // namespace baton
