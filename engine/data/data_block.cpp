#include "baton/engine/data/data_block.h"

#include <algorithm>
#include <set>
#include "baton/engine/base/setting.h"
#include "baton/engine/data/unlabelled.h"
#include "baton/engine/samples/transforms.h"

namespace baton {

namespace {

Dataset read_inputs(Setting& source, Reading& reading) {
  reading.root.clear();
  Dataset data;
  for (const Setting& entry : source.at("inputs").allow(names_of(reading.trained->fields)).entries())
    data.fields.push_back(read_new_samples(entry.text(), *reading.trained->find(entry.key()), reading).field);
  return data;
}

struct SourceKind {
  /// The first is the one that names it.
  Names keys;
  Dataset (*read)(Setting&, Reading&);
};

Dataset read_source(Setting& source, Reading& reading) {
  static const std::vector<SourceKind> kinds = {
      {{"arrays"}, read_arrays},
      {{"coco", "images"}, read_coco},
      {{"images"}, read_class_folders},
      {{"voc", "split"}, read_voc},
      {{"csv", "label", "id", "columns", "drop", "field", "categories", "missing", "decimal"}, read_csv},
      {{"text", "sequence_length", "unit"}, read_text},
      {{"tokens", "sequence_length"}, read_text},
      {{"cifar10"}, read_cifar},
      {{"cifar100", "label"}, read_cifar}};
  Names keys = reading.trained == nullptr ? Names{"limit", "labelled", "unlabelled"} : Names{"limit"};
  const auto kind = std::ranges::find_if(
      kinds, [&](const SourceKind& known) { return source.find(known.keys[0]) != nullptr; });
  Names first_keys;
  for (const SourceKind& known : kinds) {
    first_keys.push_back(known.keys[0]);
    if (kind == kinds.end() || &known == &*kind)
      keys.insert(keys.end(), known.keys.begin(), known.keys.end());
  }
  std::erase_if(source.entries(), [](const Setting& entry) { return entry.kind() == Setting::Kind::null; });
  source.allow(keys);
  if (kind == kinds.end())
    throw source.fault(Code::key, "'{}' needs one of {}", source.key(), quoted_list(first_keys));
  reading.where = source.at(kind->keys[0]).where();
  reading.limit = source.find("limit") == nullptr ? INT64_MAX : source.at("limit").integer();
  Dataset data = kind->read(source, reading);
  data.skipped = reading.count_skipped();
  for (Field& field : data.fields) {
    if (field.encoding.kind != Encoding::Kind::picture_files)
      field = with_steps(field, reading.steps[field.name]);
  }
  return data;
}

void hold_out(DataBlock& data, const Reading& reading) {
  const std::vector<bool> held = reading.held_out(
      data[kTraining].samples(),
      reading.id.empty() ? std::vector<uint64_t>{} : hashed_ids(data[kTraining], reading.id));
  std::array<Ints, 2> rows;
  for (int64_t row = 0; row < std::ssize(held); ++row) rows.at(held[row] ? 1 : 0).push_back(row);
  if (rows[0].empty() != rows[1].empty())
    throw error(Code::value,
                "a validation share of {} leaves {} of the {} samples to train on, and {} to validate on",
                reading.validation_share, rows[0].size(), held.size(), rows[1].size());
  data[kValidation] = take_rows({data[kTraining].fields}, rows[1]);
  data[kTraining] = take_rows(data[kTraining], rows[0]);
}

DataBlock read_sources(Setting& block, Reading& reading) {
  DataBlock data{read_source(block.at("train"), reading)};
  Dataset& train = data[kTraining];
  if (reading.validation_share > 0) {
    reading.where = block.at("validation").where();
    hold_out(data, reading);
  }
  reading.trained = &train;
  for (Setting* place : {&block.at("train"), &block}) {
    if (const Setting* count = place->find("labelled")) keep_labels(train, *count, reading.seed);
    if (Setting* files = place->find("unlabelled")) add_unlabelled(train, *files, reading);
  }
  for (const Source source : {kTest, kValidation}) {
    Setting* setting = block.find(name_of(source));
    if (setting == nullptr) continue;
    if (source == kTest && setting->find("inputs") != nullptr) return {train, read_inputs(*setting, reading)};
    if (source == kTest || !setting->is_scalar()) data[source] = read_source(*setting, reading);
    match_label_field(train, data[source]);
    if (!data[source].fields.empty()) check_same_fields(train, data[source], *setting);
  }
  return data;
}

}  // namespace

const Names& reading_keys() {
  static const Names keys = {"root",       "train",   "test",        "validation", "transforms", "labelled",
                             "unlabelled", "classes", "bad_samples", "max_pixels", "max_boxes",  "in_memory"};
  return keys;
}

Encoding stated_encoding(Setting& block, const std::string& field) {
  Encoding encoding{.steps = read_picture_steps(block)[field]};
  if (field == kLabelField || field == kBoxesField) encoding.names = stated_classes(block);
  if (reads_picture_files(block)) encoding.kind = Encoding::Kind::picture_files;
  if (block.at("train").find("csv") != nullptr) encoding.kind = Encoding::Kind::table;
  return encoding;
}

DataBlock read_data_block(Setting& block, const DataAccess& access, uint64_t seed) {
  Reading reading(block, access, seed);
  try {
    return read_sources(block, reading);
  } catch (const Error& failure) {
    throw failure.at(reading.where);
  }
}

std::vector<uint64_t> hashed_ids(const Dataset& data, const std::string& field) {
  if (data.samples() == 0) return {};
  const Field* ids = data.find(field);
  if (ids == nullptr)
    throw error(Code::data, "there is no field '{}' to match rows by", field)
        .hint(suggest(field, names_of(data.fields)));
  if (ids->values.dtype() == DType::f32)
    throw error(Code::data, "the ids in {} must be whole numbers, but are floats", ids->file.string());

  std::vector<uint64_t> hashes;
  for (int64_t row = 0; row < data.samples(); ++row) hashes.push_back(hash_of_id(ids->gather({&row, 1})));
  const size_t distinct = std::set(hashes.begin(), hashes.end()).size();
  if (distinct < hashes.size())
    throw error(Code::data, "{} of the {} ids in {} repeat an earlier one", hashes.size() - distinct,
                hashes.size(), ids->file.string());
  return hashes;
}

}  // namespace baton
