#include "baton/engine/data/files_to_read.h"

#include <algorithm>

#include "baton/engine/data/tables/sheet.h"
#include "baton/engine/data/tables/table_keys.h"

namespace baton {
namespace {

using FilesToRead = std::map<std::filesystem::path, std::set<std::string>>;

/// The columns that become inputs, which the training source chooses for all.
Names input_columns(Setting& train, Reading& reading) {
  Names columns = listed(train, "columns");
  std::ranges::copy(listed(train, "text"), std::back_inserter(columns));
  for (const auto& [field, encoding] : reading.all_known())
    std::ranges::copy(names_of(encoding.columns), std::back_inserter(columns));
  if (!columns.empty()) return columns;
  Names others;
  for (const char* key : {"label", "id", "drop"})
    std::ranges::copy(listed(train, key), std::back_inserter(others));
  if (train.find("id") == nullptr && !reading.id.empty()) others.push_back(reading.id);
  const Sheet sheet(train.at("csv").text(), read_table_format(train, {}), train.find("encoding") != nullptr,
                    others, reading);
  columns = sheet.names();
  for (const std::string& name : others) {
    if (sheet.has(name)) columns[sheet.find(name)].clear();
  }
  std::erase(columns, "");
  return columns;
}

std::set<std::string> parts_of_table(Setting& source, const Names& inputs, const Reading& reading) {
  std::set<std::string> parts;
  for (const Names& columns : {inputs, listed(source, "columns"), listed(source, "text")}) {
    for (const std::string& column : columns) parts.insert(fmt::format("column '{}'", column));
  }
  for (const char* role : {"label", "id"}) {
    for (const std::string& column : listed(source, role))
      parts.insert(fmt::format("column '{}' as the {}", column, role));
  }
  if (source.find("id") == nullptr && !reading.id.empty())
    parts.insert(fmt::format("column '{}' as the id", reading.id));
  return parts;
}

/// `setting` is one name, a list of them, or a map of them by field.
void add_files(const Setting& setting, const Reading& reading, FilesToRead& files) {
  for (const Setting& entry : setting.is_scalar() ? std::list{setting} : setting.children()) {
    if (!entry.is_scalar()) {
      add_files(entry, reading, files);
      continue;
    }
    // FILE.npz:ARRAY picks one array of an archive.
    const std::string& name = entry.text();
    const size_t pick = name.rfind(".npz:");
    const size_t end = pick == std::string::npos ? name.size() : name.find(':', pick);
    std::set<std::string>& parts = files[reading.locate(name.substr(0, end))];
    if (setting.is_map())
      parts.insert(fmt::format("{}as the field '{}'", end < name.size() ? name.substr(end + 1) + " " : "",
                               entry.key()));
  }
}

}  // namespace

FilesToRead files_to_read(Setting& block, const DataAccess& access, const Preparation& given) {
  Reading reading(block, access, 0, given);
  Setting& train = block.at("train");
  const Names inputs = train.find("csv") == nullptr ? Names{} : input_columns(train, reading);
  FilesToRead files;
  if (const Setting* unlabelled = block.find("unlabelled")) add_files(*unlabelled, reading, files);
  // New samples come last, since their names are not under the root.
  for (const char* key : {"train", "validation", "test"}) {
    Setting* source = block.find(key);
    if (source == nullptr || !source->is_map()) continue;
    if (const Setting* table = source->find("csv")) {
      files[reading.locate(table->text())].merge(parts_of_table(*source, inputs, reading));
      continue;
    }
    if (source->find("inputs") != nullptr) reading.root.clear();
    for (const Setting& entry : source->children()) {
      if (std::ranges::count(kFileKeys, entry.key()) > 0) add_files(entry, reading, files);
    }
  }
  return files;
}

}  // namespace baton
