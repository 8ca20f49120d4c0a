#include "json_settings.h"

#include <nlohmann/json.hpp>

namespace baton::capi {
namespace {

using Json = nlohmann::ordered_json;

Setting setting_of(const Json& json, int depth) {
  constexpr int kDeepest = 64;
  if (depth > kDeepest) throw error(Code::limit, "the JSON is nested more than {} deep", kDeepest);
  if (json.is_null()) return {};
  if (json.is_primitive()) return json.is_string() ? json.get<std::string>() : json.dump();
  Setting setting = json.is_array() ? Setting::list() : Setting::map();
  for (const auto& [key, value] : json.items())
    json.is_array() ? setting.append(setting_of(value, depth + 1))
                    : setting.add(key, setting_of(value, depth + 1));
  return setting;
}

}  // namespace

Setting read_json(const std::string& json, std::string_view what, std::string_view example) {
  try {
    return setting_of(Json::parse(json), 0);
  } catch (const Json::exception& failure) {
    throw error(Code::syntax, "{} is no JSON: {}", what, failure.what())
        .hint(fmt::format("write {}", example));
  }
}

}  // namespace baton::capi
