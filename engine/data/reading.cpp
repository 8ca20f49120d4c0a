#include "baton/engine/data/reading.h"

#include <algorithm>
#include <cmath>
#include <set>
#include "baton/engine/base/random.h"
#include "baton/engine/data/pictures/picture_file.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/samples/transforms.h"
#include "baton/engine/text/chat_format.h"

namespace baton {

Names stated_classes(Setting& block) {
  Names classes;
  Setting* listed = block.find("classes");
  if (listed == nullptr) return classes;
  std::set<std::string> seen;
  for (const Setting& item : listed->items()) {
    if (!seen.insert(classes.emplace_back(item.text())).second)
      throw item.fault(Code::value, "'classes' has '{}' twice", item.text());
  }
  return classes;
}

Reading::Reading(Setting& block, DataAccess access, uint64_t block_seed, Preparation given)
    : seed(block_seed),
      most_pixels(kUsualMostPixels),
      most_boxes(100),
      memory_bytes(256 << 20),
      classes(stated_classes(block)),
      steps(read_picture_steps(block)),
      access_(std::move(access)),
      known_(std::move(given)),
      skips_(block.find("bad_samples") != nullptr &&
             block.at("bad_samples").choice({"refuse", "skip"}) == "skip") {
  if (const Setting* most = block.find("max_pixels")) most_pixels = most->integer();
  if (const Setting* most = block.find("max_boxes")) most_boxes = most->integer({.low = 1, .high = 10'000});
  if (const Setting* most = block.find("in_memory")) memory_bytes = most->bytes();
  if (const Setting* field = block.find("id")) id = field->text();
  takes_ids_as_spelled = known(id) != nullptr && known(id)->kind == Encoding::Kind::text;
  if (const Setting* folder = block.find("root")) root = folder->text();
  if (const Setting* share = block.find("validation"); share != nullptr && share->is_scalar())
    validation_share = share->number(kBelowOne);
  if (const Setting* bits = block.find("picture_bits")) picture_bits = std::stoi(bits->choice({"8", "16"}));
  for (const auto& [field, encoding] : known_) {
    if (steps[field].empty()) steps[field] = encoding.steps;
  }
}

std::string Reading::read_text(const std::filesystem::path& file, uint64_t most_bytes,
                               const TextEncoding& encoding) {
  std::string bytes = read_text_file(file, most_bytes);
  DecodedText decoded;
  try {
    decoded = decode_text(std::move(bytes), encoding);
  } catch (const Error& failure) {
    throw failure.within(file.string());
  }
  // A folder of annotations has thousands of files, which are all saved alike.
  if (decoded.guessed_word.empty() || has_warned_of_encoding_) return std::move(decoded.text);
  has_warned_of_encoding_ = true;
  if (encoding.is_stated) {
    warn(fmt::format(
        "{} is read as {}, which gives words such as '{}', but would be valid as UTF-8 too. If it is "
        "that, save it with a byte-order mark, as Excel's 'CSV UTF-8' does",
        file.string(), encoding.name, decoded.guessed_word));
    return std::move(decoded.text);
  }
  warn(fmt::format(
      "{} is not Unicode, so it is read as Windows-1252, which gives words such as '{}'. If that is "
      "right, add 'encoding: windows-1252' to the source. If not, name its encoding there, such as "
      "windows-1250, windows-1251, gbk or shift_jis",
      file.string(), decoded.guessed_word));
  return std::move(decoded.text);
}

const SuppliedSamples* Reading::supplied(const std::string& name) const {
  return access_.supplies != nullptr && access_.supplies->contains(name) ? &access_.supplies->at(name)
                                                                         : nullptr;
}

const Encoding* Reading::known(const std::string& field) const {
  const auto found = known_.find(field);
  return found == known_.end() ? nullptr : &found->second;
}

const ChatFormat& Reading::chat_format() {
  const Encoding* input = known(kInputField);
  if (input == nullptr || !input->tokenizer)
    throw error(Code::key, "this source needs a tokenizer, and the training data has none");
  if (!chat_format_) chat_format_ = std::make_shared<const ChatFormat>(*input->tokenizer);
  return *chat_format_;
}

void Reading::follow(const Dataset& training) {
  trained = &training;
  has_warned_of_encoding_ = false;
  known_.clear();
  for (const Field& field : training.fields) known_[field.name] = field.encoding;
}

std::function<Error(const Error&)> Reading::discretion() const {
  return [confide = access_.confide](const Error& failure) {
    if (!confide) return failure;
    confide(failure);
    return Error(failure.code(),
                 "its data has a fault; its agent's output says where, since that quotes the data");
  };
}

void Reading::reject(const Error& failure) {
  constexpr size_t kMostReasons = 5;
  if (!skips_) throw discreet(failure.hint(skip_hint));
  ++skipped_;
  if (skip_reasons_.size() < kMostReasons) skip_reasons_.emplace_back(failure.what());
}

int64_t Reading::count_skipped() {
  std::string reasons;
  for (const std::string& reason : std::exchange(skip_reasons_, {})) reasons += "\n  " + reason;
  if (skipped_ > 0) warn(fmt::format("skipped {} bad sample(s), such as:{}", skipped_, reasons));
  return std::exchange(skipped_, 0);
}

Names Reading::settle_classes(Names found) const {
  if (!classes.empty()) return classes;
  for (const char* name : {kLabelField, kBoxesField}) {
    if (const Encoding* encoding = known(name); encoding != nullptr && !encoding->names.empty())
      return encoding->names;
  }
  std::ranges::sort(found);
  Names distinct;
  ClassIndex index({});
  for (const std::string& name : found) {
    if (!index.find(name)) index.add(distinct.emplace_back(name));
  }
  return distinct;
}

std::vector<bool> Reading::held_out(int64_t samples, const std::vector<uint64_t>& ids) const {
  std::vector<bool> held(samples);
  if (validation_share == 0 || trained != nullptr) return held;
  const RandomStream stream(seed, "validation");
  for (size_t row = 0; row < ids.size(); ++row) held[row] = stream.uniform(ids[row]) < validation_share;
  if (!ids.empty()) return held;
  const Ints order = stream.permutation(samples);
  for (const int64_t row :
       std::span(order).first(std::llround(validation_share * static_cast<double>(samples))))
    held[row] = true;
  return held;
}

ClassIndex::ClassIndex(const Names& names) {
  for (const std::string& name : names) add(name);
}

void ClassIndex::add(const std::string& name) {
  numbers_.emplace(name, std::ssize(names_));
  if (std::string form = composed(name); form != name)
    other_forms_.emplace(std::move(form), std::ssize(names_));
  names_.push_back(name);
}

std::optional<int64_t> ClassIndex::find(std::string_view name) const {
  if (names_.empty()) return std::nullopt;
  if (const auto found = numbers_.find(name); found != numbers_.end()) return found->second;
  const std::string form = composed(name);
  for (const Numbers* numbers : {&numbers_, &other_forms_}) {
    if (const auto found = numbers->find(form); found != numbers->end()) return found->second;
  }
  return std::nullopt;
}

int64_t ClassIndex::of(std::string_view name) const {
  if (const std::optional<int64_t> number = find(name)) return *number;
  throw error(Code::data, "the class '{}' is none of those trained on, {}", name, quoted_list(names_, 12))
      .hint(
          "if it is misspelt, mend that. If it is a further class, list all under 'classes' in the data "
          "block, "
          "and give a model that was trained before new 'layers' for them. 'bad_samples: skip' there leaves "
          "its samples out");
}

NewSamples read_new_samples(const std::string& name, const Field& like, Reading& reading) {
  const Encoding& encoding = like.encoding;
  if (encoding.kind == Encoding::Kind::table) return read_new_rows(name, like, reading);
  if (encoding.kind == Encoding::Kind::sentences) return read_new_sentences(name, like, reading);
  if (encoding.kind == Encoding::Kind::picture_files) return read_new_pictures(name, like, reading);
  Field array = read_array_field(like.name, name, reading);
  if (encoding.turns_channels && array.values.shape().size() == 4) array = with_channels_first(array);
  return {with_steps(array, encoding.steps)};
}

TextEncoding stated_text_encoding(Setting& source) {
  const Setting* stated = source.find("encoding");
  return stated == nullptr ? TextEncoding{} : TextEncoding{stated->text(), true};
}

}  // namespace baton
