#include "baton/engine/data/tables/table_keys.h"

#include <algorithm>
#include "baton/engine/data/text_file.h"

namespace baton {
namespace {

char read_separator(const Setting& setting) {
  const std::string& text = setting.text();
  if (text == "tab" || text == "\\t") return '\t';
  if (text == "space") return ' ';
  if (text.size() == 1 && text.find_first_of("\"\r\n") == std::string::npos) return text[0];
  throw setting.fault(Code::value, "'separator' must be one character, 'tab' or 'space', but is '{}'", text);
}

}  // namespace

const Names& table_keys() {
  static const Names keys = {"csv",   "label",          "id",        "columns",       "drop",
                             "field", "categories",     "missing",   "missing_marks", "decimal",
                             "units", "encoding",       "separator", "header",        "standardize",
                             "text",  "sequence_length"};
  return keys;
}

Names listed(Setting& source, const char* key) {
  Setting* setting = source.find(key);
  if (setting == nullptr) return {};
  if (setting->is_scalar()) return {setting->text()};
  Names names;
  for (const Setting& item : setting->children())
    names.push_back(setting->is_map() ? item.key() : item.text());
  return names;
}

TableFormat read_table_format(Setting& source, TableFormat format) {
  if (const Setting* encoding = source.find("encoding")) format.encoding = encoding->text();
  if (const Setting* separator = source.find("separator")) format.separator = read_separator(*separator);
  if (const Setting* header = source.find("header")) {
    format.names = header->is_scalar() ? Names{} : listed(source, "header");
    format.header =
        header->is_scalar() && header->boolean() ? TableFormat::Header::present : TableFormat::Header::absent;
  }
  if (source.find("missing_marks") != nullptr) format.missing_marks = listed(source, "missing_marks");
  if (Setting* units = source.find("units")) {
    for (const Setting& unit : units->entries()) format.units[unit.key()] = unit.text();
  }
  return format;
}

std::string stated_decimal(Setting& source) {
  const Setting* mark = source.find("decimal");
  if (mark == nullptr) return "";
  return mark->choice({"point", "comma"}) == "point" ? "." : ",";
}

std::optional<Standardizing> read_standardizing(Setting& source) {
  const Setting* setting = source.find("standardize");
  if (setting == nullptr) return std::nullopt;
  if (setting->is_map()) return Standardizing::stated;
  const Names choices = {"pooled", "own", "none"};
  return static_cast<Standardizing>(std::ranges::find(choices, setting->choice(choices)) - choices.begin());
}

bool states_other_coding(Setting& source, const Encoding& encoding) {
  if (read_standardizing(source).value_or(Standardizing::pooled) != Standardizing::pooled) return true;
  for (const std::string& name : listed(source, "categories")) {
    const auto is_it = [&](const Column& column) { return folded(column.name) == folded(name); };
    const auto column = std::ranges::find_if(encoding.columns, is_it);
    if (column != encoding.columns.end() && column->categories.empty()) return true;
  }
  const Names columns = listed(source, "columns");
  return !columns.empty() && !std::ranges::equal(columns, names_of(encoding.columns), {}, folded, folded);
}

}  // namespace baton
