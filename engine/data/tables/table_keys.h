// The keys of a `csv` source.
#pragma once

#include "baton/engine/samples/encoding.h"

namespace baton {

/// The keys that a `csv` source may have. The first is the one that names it.
const Names& table_keys();

/// One name, a list of them, or the keys of a map. Empty without the key.
Names listed(Setting& source, const char* key);

/// What the source states of its file, over what is known from an earlier one.
TableFormat read_table_format(Setting& source, TableFormat format);

/// "." or ",". Empty without the key `decimal`.
std::string stated_decimal(Setting& source);

/// Where the means and deviations of the columns of numbers come from.
enum class Standardizing : uint8_t { pooled, own, none, stated };
/// Nothing without the key `standardize`.
std::optional<Standardizing> read_standardizing(Setting& source);

/// Whether the source states how its columns are coded in a way that `encoding` does not follow.
bool states_other_coding(Setting& source, const Encoding& encoding);

/// A model whose table is coded otherwise than the data's `field` has a field of its own, with this name.
inline std::string field_of_model(const std::string& field, const std::string& model) {
  return field + "@" + model;
}
inline bool is_form_of(const std::string& name, const std::string& field) {
  return name == field || name.starts_with(field + "@");
}

}  // namespace baton
