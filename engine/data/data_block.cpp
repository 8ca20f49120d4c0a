#include "baton/engine/data/data_block.h"

#include <set>
#include "baton/engine/base/checksum.h"
#include "baton/engine/base/setting.h"
#include "baton/engine/data/unlabelled.h"

namespace baton {

DataBlock read_data_block(Setting& block, const Locate& locate, uint64_t seed,
                          std::vector<Warning>& warnings) {
  DataBlock data{read_dataset(block.at("train"), locate, warnings)};
  for (Setting* place : {&block.at("train"), &block}) {
    if (const Setting* count = place->find("labelled")) keep_labels(data.train, *count, seed);
    if (Setting* files = place->find("unlabelled")) add_unlabelled(data.train, *files, locate, warnings);
  }
  if (Setting* test = block.find("test")) {
    data.test = read_dataset(*test, locate, warnings);
    match_label_field(data.train, data.test);
    check_same_fields(data.train, data.test, *test);
  }
  return data;
}

std::vector<uint64_t> hashed_ids(const Dataset& data, const std::string& field) {
  if (data.samples() == 0) return {};
  const Field* ids = data.find(field);
  if (ids == nullptr)
    throw error(Code::data, "there is no field '{}' to match rows by", field)
        .hint(suggest(field, names_of(data.fields)));
  if (ids->values.dtype() == DType::f32)
    throw error(Code::data, "the ids in {} must be whole numbers, but are floats", ids->file.string());
  const Tensor values = ids->values.cast(DType::i64);
  std::vector<uint64_t> hashes;
  for (int64_t row = 0; row < data.samples(); ++row)
    hashes.push_back(Checksum().add(values.rows(row, 1).bytes()).value());
  const size_t distinct = std::set(hashes.begin(), hashes.end()).size();
  if (distinct < hashes.size())
    throw error(Code::data, "{} of the {} ids in {} repeat an earlier one", hashes.size() - distinct,
                hashes.size(), ids->file.string());
  return hashes;
}

}  // namespace baton
