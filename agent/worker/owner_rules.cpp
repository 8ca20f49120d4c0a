#include "baton/agent/worker/owner_rules.h"

#include <algorithm>
#include <numeric>

#include "baton/protocol/contracts/tracing.h"

namespace baton {
namespace {

/// Whether the labels of the first samples are their inputs, as they are or shifted by one.
bool spells_out(const Field& labels, const Field& input) {
  constexpr int64_t kRows = 4;
  if (labels.values.dtype() != DType::i64 || input.values.dtype() != DType::i64 ||
      labels.values.shape() != input.values.shape() || input.values.shape().size() != 2)
    return false;
  Ints rows(std::min(kRows, input.samples()));
  std::iota(rows.begin(), rows.end(), 0);
  const Tensor tokens = input.gather(rows);
  const Tensor wanted = labels.gather(rows);
  return std::ranges::any_of(Ints{0, 1}, [&](int64_t shift) {
    int64_t alike = 0;
    int64_t counted = 0;
    for (int64_t at = 0; at + shift < tokens.elements(); ++at) {
      if (wanted.at(at) == kNoLabel) continue;
      ++counted;
      if (wanted.at(at) == tokens.at(at + shift)) ++alike;
    }
    return 4 * alike > 3 * counted;
  });
}

/// Adds the other fields of `data` that come from the same table or text as `kept`.
void keep_siblings(const OwnerRules& rules, const Dataset& data, const Field& kept,
                   std::set<std::string>& fields) {
  for (const Field& other : data.fields) {
    if (other.name != kept.name && spells_out(other, kept)) fields.insert(other.name);
    // A table's label is one column, which is not among its inputs. The owner can keep that too.
    if (other.name == kLabelField && other.encoding.kind == Encoding::Kind::table) continue;
    const bool has_same_source = other.file == kept.file && other.pictures == kept.pictures;
    if (!has_same_source || rules.kept_fields.contains(other.name)) continue;
    if (other.encoding.kind == Encoding::Kind::array)
      throw error(Code::placement, "the run reads the file of '{}', which its owner keeps, also as '{}'",
                  kept.name, other.name);
    fields.insert(other.name);
  }
}

}  // namespace

std::filesystem::path locate_data(const OwnerRules& rules, const std::filesystem::path& name) {
  if (rules.folders.empty())
    throw error(
        Code::file,
        "the run asks for {}, but this agent has no folder to read data from; start it with --data DIR",
        name.string());
  bool is_inside_any = false;
  for (const std::filesystem::path& folder : rules.folders) {
    std::error_code failure;
    // Links are resolved first, so that none leads out of the folder.
    const std::filesystem::path root = std::filesystem::weakly_canonical(folder, failure);
    std::filesystem::path path = std::filesystem::weakly_canonical(folder / name, failure);
    const std::filesystem::path within = path.lexically_relative(root);
    if (failure || within.empty() || *within.begin() == "..") continue;
    is_inside_any = true;
    if (std::filesystem::exists(path, failure)) return path;
  }
  throw error(Code::file, "{} is {} its --data folders", name.string(),
              is_inside_any ? "in none of" : "outside");
}

void refuse_kept_id(const OwnerRules& rules, const Describe& request) {
  const auto id = request.block.find("id");
  if (id == request.block.end() || !rules.kept_fields.contains(id->second)) return;
  throw error(Code::placement, "matching rows would send a blinded form of '{}', which its owner keeps",
              id->second);
}

void refuse_telling_survey(const OwnerRules& rules, const Preparation& found) {
  constexpr double kLeastRows = 10;
  constexpr size_t kMostCategories = 1000;
  for (const auto& [field, encoding] : found) {
    if (rules.kept_fields.empty()) return;
    for (const Column& column : encoding.columns) {
      const bool has_sums = column.count > 0 && (column.mean != 0 || column.squares > 0);
      if ((!has_sums || column.count >= kLeastRows) && column.categories.size() <= kMostCategories) continue;
      throw error(
          Code::placement,
          "pooling the column '{}' would tell of single rows, and its owner keeps its data (--keep). State "
          "the statistics under 'standardize' and the values under 'categories', or drop the column",
          column.name);
    }
  }
}

// An orchestrator names the fields and picks a table's columns, so it could otherwise get past the rule by
// renaming.
std::set<std::string> fields_to_keep(const OwnerRules& rules, const DataBlock& data) {
  std::set<std::string> fields = rules.kept_fields;
  for (const std::string& name : rules.kept_fields) {
    // If the run has no field of this name, any of its fields may be the one that the owner means.
    if (data[kTraining].find(name) == nullptr)
      std::ranges::copy(names_of(data[kTraining].fields), std::inserter(fields, fields.end()));
    for (const Dataset& source : data) {
      if (const Field* kept = source.find(name)) keep_siblings(rules, source, *kept, fields);
    }
  }
  return fields;
}

void refuse_leaks(const OwnerRules& rules, const std::set<std::string>& kept_fields, const Dataset& data,
                  const Plan& plan) {
  BATON_CHECK(plan.feeding.has_value());
  const OwnStages own{plan.stages, plan.replicas, plan.counted};
  std::optional<Leak> leak = find_leak(own, kept_fields, data, Trace::rearranged);
  for (const Route& route : plan.feeding->routes) {
    const bool is_here = std::ranges::count(plan.stages, route.stage, &StageProgram::index) > 0;
    if (!is_here && kept_fields.contains(route.name))
      leak = Leak{route.name, Party::device(plan.replicas.at(route.stage).devices.at(0))};
  }
  if (!leak) {
    leak = find_leak(own, kept_fields, data, Trace::reversible);
    if (!leak) return;
    throw error(Code::placement,
                "its owner keeps '{}' (--keep), but that can be read back from what the plan sends to {}, {}",
                leak->field, leak->receiver.in_words(), kReversibleCutAdvice);
  }
  if (rules.kept_fields.contains(leak->field))
    throw error(Code::placement, "its owner keeps '{}' (--keep), but the plan sends it to {}", leak->field,
                leak->receiver.in_words());
  throw error(
      Code::placement,
      "the plan sends '{}' to {}. Its owner keeps {} (--keep), and that covers all inputs of one table, "
      "labels that spell out a text, or all fields if the run names them otherwise",
      leak->field, leak->receiver.in_words(),
      quoted_list({rules.kept_fields.begin(), rules.kept_fields.end()}));
}

}  // namespace baton
