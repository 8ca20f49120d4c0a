// Between YAML and settings. Anchors and `<<` merges are resolved, and repeated keys are refused.
#pragma once

#include <filesystem>
#include <string>

#include <map>
#include "baton/engine/base/setting.h"

namespace baton {

inline constexpr uint64_t kMaxYamlBytes = 1 << 20;
inline constexpr size_t kMaxYamlDepth = 64;
/// Counted after aliases are expanded.
inline constexpr size_t kMaxYamlValues = 200'000;

/// `file` only names the text in errors.
Setting parse_yaml(const std::string& text, const std::string& file);
Setting load_yaml(const std::filesystem::path& file, std::vector<Warning>* warnings = nullptr);
std::string to_yaml(const Setting& setting);

using Scalars = std::map<std::string, const Setting*>;
/// The document's single values, by their dotted paths.
Scalars scalars_of(const Setting& document);

/// Applies "dotted.path=VALUE", where VALUE is YAML. In a list, a part of the path is a position or an item's
/// `name`.
void apply_override(Setting& document, const std::string& assignment);

}  // namespace baton
