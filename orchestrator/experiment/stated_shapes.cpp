// A data block's `shapes`, which stand in for an owner that is not asked.
#include <algorithm>
#include <cmath>
#include <numeric>
#include "baton/engine/data/data_block.h"
#include "baton/orchestrator/experiment/owners.h"

namespace baton {
namespace {

/// `[N, ...]`, or `{shape: [N, ...], type: TYPE}`.
FieldDescription read_stated_field(Setting& block, Setting& entry) {
  Setting& source = block.at("train");
  const bool has_pictures =
      reads_picture_files(block) || source.find("cifar10") != nullptr || source.find("cifar100") != nullptr;
  const bool has_tokens =
      source.find("text") != nullptr || source.find("tokens") != nullptr || source.find("chat") != nullptr;
  std::string type = "float32";
  if (entry.key() == kLabelField || has_tokens) type = "int64";
  if (entry.key() == kInputField && has_pictures) type = "pictures";
  if (entry.is_map() && entry.allow({"shape", "type"}).find("type") != nullptr)
    type = entry.at("type").choice({"float32", "int64", "uint8", "pictures"});

  FieldDescription field{.name = entry.key(), .pictures = type == "pictures"};
  if (type != "float32") field.type.dtype = type == "int64" ? DType::i64 : DType::u8;
  for (const Setting& size : (entry.is_map() ? entry.at("shape") : entry).items())
    field.type.shape.push_back(size.integer());
  if (field.type.shape.empty()) throw entry.fault(Code::value, "a shape starts with the number of samples");
  element_count(field.type.shape);
  return field;
}

void hold_out(double share, Description& description) {
  std::vector<FieldDescription>& training = description.sources[kTraining].fields;
  const int64_t held = std::llround(share * static_cast<double>(training[0].type.shape[0]));
  description.sources[kValidation].fields = training;
  for (FieldDescription& field : description.sources[kValidation].fields) field.type.shape[0] = held;
  for (FieldDescription& field : training) field.type.shape[0] -= held;
}

}  // namespace

Description stated_description(Setting& block) {
  Setting& shapes = block.at("shapes").allow({"train", "test", "validation"});
  Description description;
  std::vector<FieldDescription>& fields = description.sources[kTraining].fields;
  for (Setting& entry : shapes.at("train").entries()) {
    if (fields.emplace_back(read_stated_field(block, entry)).type.shape[0] != fields[0].type.shape[0])
      throw entry.fault(Code::shape, "'{}' has another number of samples than '{}'", entry.key(),
                        fields[0].name);
  }
  if (fields.empty()) throw shapes.fault(Code::value, "'shapes' names no field of the training data");
  for (const Source source : {kTest, kValidation}) {
    const Setting* samples = shapes.find(name_of(source));
    const Setting* stated = block.find(name_of(source));
    if (stated != nullptr && stated->is_scalar()) {
      hold_out(stated->number(kBelowOne), description);
      continue;
    }
    if (samples == nullptr && stated != nullptr)
      throw shapes.fault(Code::key, "'shapes' needs the number of {0} samples, as in '{0}: 1000'",
                         name_of(source));
    if (samples == nullptr) continue;
    description.sources.at(source).fields = fields;
    for (FieldDescription& field : description.sources.at(source).fields)
      field.type.shape[0] = samples->integer();
  }
  // The parties of a vertical split are taken to have the same rows.
  for (SourceDescription& source : description.sources) {
    if (source.fields.empty() || block.find("id") == nullptr) continue;
    source.ids.resize(source.fields[0].type.shape[0]);
    std::iota(source.ids.begin(), source.ids.end(), 0);
  }
  return description;
}

}  // namespace baton
