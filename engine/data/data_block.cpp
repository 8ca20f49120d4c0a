#include "baton/engine/data/data_block.h"

#include <algorithm>
#include "baton/engine/base/setting.h"
#include "baton/engine/data/ids.h"
#include "baton/engine/data/tables/table_keys.h"
#include "baton/engine/data/unlabelled.h"
#include "baton/engine/samples/transforms.h"

namespace baton {

namespace {

Dataset read_inputs(Setting& source, Reading& reading) {
  reading.root.clear();
  Dataset data;
  for (const Setting& entry : source.at("inputs").allow(names_of(reading.trained->fields)).entries()) {
    const NewSamples samples = read_new_samples(entry.text(), *reading.trained->find(entry.key()), reading);
    data.fields.push_back(samples.field);
    if (!samples.names.empty()) data.fields.back().spellings = std::make_shared<const Names>(samples.names);
    if (!samples.lengths.empty()) data.lengths = samples.lengths;
    if (samples.ids && data.find(reading.id) == nullptr) data.fields.push_back(*samples.ids);
  }
  return data;
}

struct SourceKind {
  /// The first is the one that names it.
  Names keys;
  Dataset (*read)(Setting&, Reading&);
};

Dataset read_source(Setting& source, Reading& reading) {
  static const std::vector<SourceKind> kinds = {
      {{"arrays", "channels"}, read_arrays},
      {{"coco", "images"}, read_coco},
      {{"images"}, read_class_folders},
      {{"voc", "split", "encoding"}, read_voc},
      {table_keys(), read_csv},
      {{"text", "sequence_length", "unit", "encoding"}, read_sequences},
      {{"tokens", "sequence_length"}, read_sequences},
      {{"chat", "sequence_length", "pack"}, read_chat},
      {{"cifar10"}, read_cifar},
      {{"cifar100", "label"}, read_cifar},
      {{"supplied"}, read_supplied}};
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
  // Folders and annotations name their classes, so a survey opens no picture.
  const bool has_pictures =
      kind->read == read_class_folders || kind->read == read_coco || kind->read == read_voc;
  if (reading.is_survey && has_pictures) reading.limit = 0;
  Dataset data = kind->read(source, reading);
  data.skipped += reading.count_skipped();
  for (Field& field : data.fields) {
    if (field.encoding.kind == Encoding::Kind::picture_files) continue;
    if (!reading.steps[field.name].empty() && seems_channels_last(field.values.shape()))
      reading.warn(fmt::format("the transforms take {} as {} channels; {}", field.file.string(),
                               field.values.shape()[1], kChannelsHint));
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
  data[kValidation] = take_rows(data[kTraining], rows[1]);
  data[kValidation].skipped = 0;
  data[kTraining] = take_rows(data[kTraining], rows[0]);
}

DataBlock read_sources(Setting& block, Reading& reading) {
  DataBlock data{read_source(block.at("train"), reading)};
  Dataset& train = data[kTraining];
  if (reading.validation_share > 0) {
    reading.where = block.at("validation").where();
    hold_out(data, reading);
  }
  reading.follow(train);
  for (Setting* place : {&block.at("train"), &block}) {
    for (const char* key : {"labelled", "unlabelled"}) {
      // Both would read each label once, though it may follow from the seed of its epoch.
      if (place->find(key) != nullptr && train.fields[0].is_supplied())
        throw place->at(key)
            .fault(Code::key, "'supplied' data cannot have '{}'", key)
            .hint("supply the label -100 for none");
    }
    if (const Setting* count = place->find("labelled")) keep_labels(train, *count, reading.seed);
    Setting* files = place->find("unlabelled");
    if (files != nullptr && train.fields[0].encoding.kind == Encoding::Kind::chat)
      throw files->fault(Code::key, "'chat' data cannot have 'unlabelled', since only answers are trained");
    if (files != nullptr) add_unlabelled(train, *files, reading);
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
  static const Names keys = {"root",      "train",      "test",        "validation",  "transforms",
                             "labelled",  "unlabelled", "classes",     "bad_samples", "max_pixels",
                             "max_boxes", "in_memory",  "picture_bits"};
  return keys;
}

Encoding stated_encoding(Setting& block, const std::string& field) {
  Encoding encoding{.steps = read_picture_steps(block)[field]};
  if (field == kLabelField || field == kBoxesField) encoding.names = stated_classes(block);
  if (reads_picture_files(block)) encoding.kind = Encoding::Kind::picture_files;
  Setting& source = block.at("train");

  if (source.find("text") != nullptr || source.find("tokens") != nullptr)
    encoding.kind = Encoding::Kind::text;
  if (source.find("chat") != nullptr) encoding.kind = Encoding::Kind::chat;
  if (source.find("csv") == nullptr) return encoding;
  const bool are_sentences = field == kInputField && source.find("text") != nullptr;
  encoding.kind = are_sentences ? Encoding::Kind::sentences : Encoding::Kind::table;
  if (are_sentences) encoding.headings = listed(source, "text");
  if (field == kLabelField && listed(source, "label").size() > 1) encoding.headings = listed(source, "label");
  return encoding;
}

DataBlock read_data_block(Setting& block, const DataAccess& access, uint64_t seed, const Preparation& given) {
  Reading reading(block, access, seed, given);
  try {
    return read_sources(block, reading);
  } catch (const Error& failure) {
    throw failure.at(reading.where);
  }
}

Names fields_of_block(Setting& block) {
  Setting& source = block.at("train");
  if (source.find("arrays") != nullptr) return listed(source, "arrays");
  if (source.find("coco") != nullptr || source.find("voc") != nullptr) return {kInputField, kBoxesField};
  if (const Setting* packs = source.find("pack"); packs != nullptr && packs->boolean())
    return {kInputField, kLabelField, kPositionField};
  if (source.find("csv") == nullptr) return {kInputField, kLabelField};
  const Setting* named = source.find("field");
  Names fields = {named == nullptr ? kInputField : named->text()};
  if (source.find("label") != nullptr) fields.emplace_back(kLabelField);
  return fields;
}

Names learned_fields(Setting& block) {
  Setting& source = block.at("train");
  const Setting* unit = source.find("unit");
  Names fields;
  if (source.find("csv") != nullptr || (unit != nullptr && unit->text() == "characters"))
    fields = fields_of_block(block);
  if (reads_picture_files(block)) fields = {fields_of_block(block).back()};
  // The tokenizer says all about sentences.
  if (source.find("csv") != nullptr && source.find("text") != nullptr) std::erase(fields, kInputField);
  if (block.find("classes") == nullptr) return fields;
  std::erase_if(fields, [&](const std::string& field) {
    return field == kLabelField || source.find("csv") == nullptr;
  });
  return fields;
}

Preparation survey_data_block(Setting& block, const DataAccess& access, uint64_t seed,
                              const Preparation& given) {
  // The reading that follows will give the same warnings.
  std::vector<Warning> unheard;
  Reading reading(block, {access.locate, unheard, access.confide}, seed, given);
  reading.is_survey = true;
  try {
    const Dataset data = read_source(block.at("train"), reading);
    Preparation found;
    for (const std::string& name : learned_fields(block)) {
      if (const Field* field = data.find(name); field != nullptr && !given.contains(name))
        found[name] = field->encoding;
    }
    return found;
  } catch (const Error& failure) {
    throw failure.at(reading.where);
  }
}

}  // namespace baton
