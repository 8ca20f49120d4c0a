#include "baton/engine/data/reading.h"

#include <algorithm>
#include <cmath>
#include <set>
#include "baton/engine/base/checksum.h"
#include "baton/engine/base/random.h"
#include "baton/engine/data/pictures/picture_file.h"
#include "baton/engine/samples/transforms.h"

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

Reading::Reading(Setting& block, DataAccess access, uint64_t block_seed)
    : seed(block_seed),
      most_pixels(kUsualMostPixels),
      most_boxes(100),
      memory_bytes(256 << 20),
      classes(stated_classes(block)),
      steps(read_picture_steps(block)),
      access_(std::move(access)),
      skips_(block.find("bad_samples") != nullptr &&
             block.at("bad_samples").choice({"refuse", "skip"}) == "skip") {
  if (const Setting* most = block.find("max_pixels")) most_pixels = most->integer();
  if (const Setting* most = block.find("max_boxes")) most_boxes = most->integer({.low = 1, .high = 10'000});
  if (const Setting* most = block.find("in_memory")) memory_bytes = most->bytes();
  if (const Setting* field = block.find("id")) id = field->text();
  if (const Setting* folder = block.find("root")) root = folder->text();
  if (const Setting* share = block.find("validation"); share != nullptr && share->is_scalar())
    validation_share = share->number(kBelowOne);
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
    const Field* field = trained == nullptr ? nullptr : trained->find(name);
    if (field != nullptr && !field->encoding.names.empty()) return field->encoding.names;
  }
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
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
  for (const std::string& name : names) numbers_.emplace(name, std::ssize(numbers_));
}

int64_t ClassIndex::of(std::string_view name) const {
  if (const auto found = numbers_.find(name); found != numbers_.end()) return found->second;
  const bool is_plain = std::ranges::none_of(name, [](unsigned char c) { return c >= 0x80; });
  throw error(Code::data, "the class '{}' is none of those trained on, {}{}", name,
              quoted_list(keys_of(numbers_), 12),
              is_plain ? "" : ". Names are compared byte by byte, and macOS spells accents differently");
}

NewSamples read_new_samples(const std::string& name, const Field& like, Reading& reading) {
  const Encoding& encoding = like.encoding;
  if (encoding.kind == Encoding::Kind::table) return read_new_rows(name, like, reading);
  if (encoding.kind == Encoding::Kind::picture_files) return read_new_pictures(name, like, reading);
  return {with_steps(read_array_field(like.name, name, reading), encoding.steps)};
}

uint64_t hash_of_id(const Tensor& id) { return Checksum().add(id.cast(DType::i64).bytes()).value(); }

}  // namespace baton
