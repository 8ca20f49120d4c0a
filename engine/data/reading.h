// What the readers of one data block share: its options, where its files are, and what becomes of bad
// samples.
#pragma once

#include <unordered_map>
#include "baton/engine/data/supplied.h"
#include "baton/engine/data/text_file.h"
#include "baton/engine/samples/dataset.h"

namespace baton {

class ChatFormat;
class CheckedPictures;

/// Where a block's files are.
struct DataAccess {
  /// Gives the file or folder of that name, or throws if it may not be read.
  std::function<std::filesystem::path(const std::string& name)> locate;
  std::vector<Warning>& warnings;
  /// Set by an owner. An error that quotes its files is shown here alone, and a bare one is thrown.
  std::function<void(const Error&)> confide;
  /// If set, the pictures that it knows are not decoded to be checked, and it learns of the others.
  CheckedPictures* checked_pictures = nullptr;
  /// A teacher can write the answers that `chat` data lacks.
  bool takes_prompts = false;
  /// What the program that reads the block supplies. May be null.
  const Supplies* supplies = nullptr;
};

class Reading {
 public:
  /// Reads the block's options. The fields that are `given` are made as that says, and nothing about them is
  /// learned from the training data.
  Reading(Setting& block, DataAccess access, uint64_t block_seed, Preparation given = {});

  std::filesystem::path locate(const std::string& name) const { return access_.locate(root / name); }
  /// A located file as UTF-8. Warns if its encoding had to be assumed.
  std::string read_text(const std::filesystem::path& file, uint64_t most_bytes,
                        const TextEncoding& encoding = {});
  void warn(std::string message) const { access_.warnings.push_back({where, std::move(message)}); }
  /// The error as it may be thrown, though it quotes a file.
  Error discreet(const Error& failure) const { return discretion()(failure); }
  /// The same, for a field that loads after the reading is over.
  std::function<Error(const Error&)> discretion() const;
  /// Such a device has limits of its own on threads and memory.
  bool is_on_owner() const { return access_.confide != nullptr; }
  bool takes_prompts() const { return access_.takes_prompts; }
  /// Null if nothing is supplied under that name.
  const SuppliedSamples* supplied(const std::string& name) const;
  /// May be null.
  CheckedPictures* checked_pictures() const { return access_.checked_pictures; }
  /// Throws for a bad sample, unless such are to be skipped.
  void reject(const Error& failure);
  bool skips() const { return skips_; }
  /// Warns of the samples skipped since the last call, and returns their number.
  int64_t count_skipped();

  /// How the training data has made a field, or else how it is given. Null if neither.
  const Encoding* known(const std::string& field) const;
  const Preparation& all_known() const { return known_; }
  /// The tokenizer that the input is given with. Throws if it has none.
  const ChatFormat& chat_format();
  /// From now on, sources follow this training data. It must outlive the reading.
  void follow(const Dataset& training);

  /// The classes of the block: those that it states, those that are known, or else `found` in order.
  Names settle_classes(Names found) const;
  /// Whether each of so many training samples goes to validation. With `ids`, all parties of a vertical split
  /// choose alike.
  std::vector<bool> held_out(int64_t samples, const std::vector<uint64_t>& ids) const;

  std::filesystem::path root;
  uint64_t seed;
  int64_t most_pixels;
  int64_t most_boxes;
  /// A larger array or text is read as it is needed.
  int64_t memory_bytes;
  Names classes;
  /// By field.
  std::map<std::string, PictureSteps> steps;
  double validation_share = 0;
  /// The field by which a vertical split matches rows.
  std::string id;
  /// Ids that differ only in Unicode form are one, unless their field is given as text. The runs of release
  /// 0.1 give it so, since their order of rows and their checksums follow from the ids' bytes.
  bool takes_ids_as_spelled = false;
  /// 8 or 16, if the block states how many bits of each channel its pictures keep.
  std::optional<int64_t> picture_bits;
  /// Only the encodings are wanted, with all that pooling them needs.
  bool is_survey = false;

  std::string skip_hint = "'bad_samples: skip' in the data block leaves such samples out";

  /// Of the source that is being read.
  SourceLocation where;
  int64_t limit = INT64_MAX;
  /// Null while it is the training data.
  const Dataset* trained = nullptr;

 private:
  DataAccess access_;
  Preparation known_;
  std::shared_ptr<const ChatFormat> chat_format_;
  bool has_warned_of_encoding_ = false;
  bool skips_;
  int64_t skipped_ = 0;
  Names skip_reasons_;
};

/// The block's `classes`.
Names stated_classes(Setting& block);

/// Numbers classes or categories. A name is found in any Unicode form.
class ClassIndex {
 public:
  explicit ClassIndex(const Names& names);
  /// Gives it the next number.
  void add(const std::string& name);
  std::optional<int64_t> find(std::string_view name) const;
  /// Throws for one that is not among them.
  int64_t of(std::string_view name) const;

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)
  };
  using Numbers = std::unordered_map<std::string, int64_t, Hash, std::equal_to<>>;

  Names names_;
  Numbers numbers_;
  /// By the composed form of each name that has another.
  Numbers other_forms_;
};

/// Each reads one kind of source.
Dataset read_arrays(Setting& source, Reading& reading);
Dataset read_supplied(Setting& source, Reading& reading);
Dataset read_cifar(Setting& source, Reading& reading);
Dataset read_sequences(Setting& source, Reading& reading);
Dataset read_chat(Setting& source, Reading& reading);
Dataset read_csv(Setting& source, Reading& reading);
Dataset read_sentences(Setting& source, Reading& reading);
Dataset read_class_folders(Setting& source, Reading& reading);
Dataset read_voc(Setting& source, Reading& reading);
Dataset read_coco(Setting& source, Reading& reading);

/// An array, which `name` may pick from an archive as FILE:ARRAY.
Field read_array_field(const std::string& field, const std::string& name, const Reading& reading);

/// Samples without labels, prepared as a field of the training data was.
struct NewSamples {
  Field field;
  /// What to call each. Empty if they have only their numbers.
  Names names;
  /// Of picture files.
  std::vector<std::filesystem::path> files;
  std::vector<Extent> sizes;
  /// Of a table in a vertical split, if it has its column of ids.
  std::optional<Field> ids;
  /// Of sentences, as in Dataset.
  Ints lengths;
};
/// From a picture or a folder of them, a table, or an array, as `like` came from.
NewSamples read_new_samples(const std::string& name, const Field& like, Reading& reading);
NewSamples read_new_pictures(const std::string& name, const Field& like, Reading& reading);
NewSamples read_new_sentences(const std::string& name, const Field& like, Reading& reading);
NewSamples read_new_rows(const std::string& name, const Field& like, Reading& reading);

/// What the key `encoding` of a source states.
TextEncoding stated_text_encoding(Setting& source);

}  // namespace baton
