#include "baton/engine/data/tables/json_rows.h"

#include <algorithm>

#include "baton/engine/data/pictures/picture_index.h"
#include "baton/engine/formats/shallow_json.h"
#include "baton/engine/text/unicode.h"

namespace baton {
namespace {

nlohmann::ordered_json parse_row(std::string_view line) {
  constexpr int kDeepestLevel = 64;
  try {
    nlohmann::ordered_json row = parse_shallow(line, kDeepestLevel);
    if (!row.is_object())
      throw error(Code::data, "it must be an object, in braces, but is {}", row.type_name());
    return row;
  } catch (const nlohmann::json::exception& failure) {
    const std::string_view why = failure.what();
    throw error(Code::data, "it is no JSON: {}", why.substr(why.find(' ') + 1));
  }
}

std::string cell_of(const nlohmann::ordered_json& value) {
  if (value.is_boolean()) return value.get<bool>() ? "1" : "0";
  if (value.is_number()) return value.dump();
  if (!value.is_string()) return "";
  return '"' + text::replace_all(value.get_ref<const std::string&>(), "\"", "\"\"") + '"';
}

}  // namespace

bool holds_json_lines(const std::filesystem::path& file) {
  const std::string extension = lower_extension(file);
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
}

JsonRows read_json_rows(std::string_view text, const std::filesystem::path& file, Reading& reading) {
  if (const size_t start = text.find_first_not_of(" \t\r\n");
      start != std::string_view::npos && text[start] == '[')
    throw error(Code::data, "{} is one JSON list, but a table has an object on each line", file.string())
        .hint("pandas writes that with to_json(orient='records', lines=True)");
  JsonRows table;
  std::unordered_map<std::string, size_t> places;
  std::vector<std::pair<int, Names>> rows;
  for (int number = 1; !text.empty() && std::ssize(rows) < reading.limit; ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    try {
      const nlohmann::ordered_json row = parse_row(line);
      Names& cells = rows.emplace_back(number, Names{}).second;
      for (const auto& entry : row.items()) {
        const auto [place, is_new] = places.try_emplace(entry.key(), places.size());
        if (is_new) table.header.push_back(entry.key());
        if (entry.value().is_structured()) table.nested.insert(entry.key());
        cells.resize(std::max(cells.size(), place->second + 1));
        cells[place->second] = cell_of(entry.value());
      }
    } catch (const Error& failure) {
      reading.reject(failure.within(fmt::format("{}, line {}", file.string(), number)));
    }
  }
  for (auto& [number, cells] : rows) {
    cells.resize(table.header.size());
    const std::string row = fmt::format("{}\n", fmt::join(std::exchange(cells, {}), ","));
    table.lines.insert(table.lines.end(), std::ranges::count(row, '\n'), number);
    table.text += row;
  }
  return table;
}

}  // namespace baton
