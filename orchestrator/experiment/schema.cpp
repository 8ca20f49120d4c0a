#include "baton/orchestrator/experiment/schema.h"

#include <nlohmann/json.hpp>
#include <sstream>
#include "baton/orchestrator/experiment/yaml.h"

namespace baton {

// From baton_embed.
std::string_view experiment_keys();

namespace {

using Json = nlohmann::ordered_json;

Names words_of(const std::string& text) {
  std::istringstream words(text);
  return {std::istream_iterator<std::string>(words), {}};
}

Json any_of(const Json& forms) { return forms.size() == 1 ? forms[0] : Json{{"anyOf", forms}}; }

Json form_of(const std::string& kind) {
  if (kind.ends_with("[]")) return {{"type", "array"}, {"items", form_of(kind.substr(0, kind.size() - 2))}};
  if (kind.ends_with("{}")) {
    return {{"type", "object"},
            {"additionalProperties", any_of({form_of(kind.substr(0, kind.size() - 2)), {{"type", "null"}}})}};
  }
  return {{"$ref", "#/definitions/" + kind}};
}

/// The schema of one key, from its line in keys.yaml: "KIND KIND. What it means".
Json property_of(const std::string& line) {
  const size_t stop = line.find(". ");
  Json forms = Json::array();
  Names choices;
  for (const std::string& kind : words_of(line.substr(0, stop))) {
    // "=WORD" is a literal choice, and anything else names a definition.
    if (kind.starts_with('=')) {
      choices.push_back(kind.substr(1));
    } else {
      forms.push_back(form_of(kind));
    }
  }
  if (!choices.empty()) forms.push_back({{"enum", choices}});
  forms.push_back({{"type", "null"}});
  Json property = any_of(forms);
  if (stop != std::string::npos) property["description"] = line.substr(stop + 2);
  return property;
}

Json with_keys(Json object, const Setting& keys) {
  for (const Setting& key : keys.children()) {
    if (key.is_scalar()) object["properties"][key.key()] = property_of(key.text());
  }
  return object;
}

Json definition_of(Setting& keys) {
  Json object = with_keys({{"type", "object"}, {"additionalProperties", false}}, keys);
  const Setting* types = keys.find("types");
  if (types == nullptr) return object;
  object["properties"]["type"] = true;
  Names all;
  Json cases = Json::array();
  for (const Setting& type : types->children()) {
    const Names names = words_of(type.key());
    all.insert(all.end(), names.begin(), names.end());
    cases.push_back({{"if", {{"properties", {{"type", {{"enum", names}}}}}, {"required", Names{"type"}}}},
                     {"then", with_keys(object, type)}});
  }
  return any_of({{{"enum", all}},
                 {{"type", "object"},
                  {"required", Names{"type"}},
                  {"properties", {{"type", {{"enum", all}}}}},
                  {"allOf", std::move(cases)}}});
}

}  // namespace

std::string experiment_schema() {
  // Baton reads a scalar as its key needs it, so an editor may take a number for text, or text for a number.
  const Json numeral = {{"type", "string"}, {"pattern", "^[-+]?[0-9_.]+([eE][-+]?[0-9]+)?$"}};
  const Json yes_or_no = {{"type", "string"},
                          {"pattern", "^([Yy]es|[Nn]o|[Oo]n|[Oo]ff|true|false|YES|NO|ON|OFF)$"}};
  Json definitions = {{"any", Json::object()},
                      {"text", {{"type", Names{"string", "number", "boolean"}}}},
                      {"integer", any_of({{{"type", "integer"}}, numeral})},
                      {"number", any_of({{{"type", "number"}}, numeral})},
                      {"boolean", any_of({{{"type", "boolean"}}, yes_or_no})}};
  Setting table = parse_yaml(std::string(experiment_keys()), "keys.yaml");
  for (Setting& keys : table.entries()) definitions[keys.key()] = definition_of(keys);
  Json schema = {{"$schema", "http://json-schema.org/draft-07/schema#"}, {"title", "Baton experiment"}};
  schema.update(definitions.at("experiment"));
  schema["required"] = Names{"data", "models"};
  definitions.erase("experiment");
  schema["definitions"] = std::move(definitions);
  return schema.dump(2) + "\n";
}

}  // namespace baton
