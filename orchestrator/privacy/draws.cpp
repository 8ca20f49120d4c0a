#include "baton/orchestrator/privacy/draws.h"

#include <nlohmann/json.hpp>

#include "baton/engine/formats/file.h"

namespace baton {
namespace {

constexpr int kDrawsVersion = 1;

std::filesystem::path draws_file(const std::filesystem::path& run_folder) {
  return run_folder / "identity/draws";
}

}  // namespace

DrawRecord read_draws(const std::filesystem::path& run_folder) {
  const std::filesystem::path file = draws_file(run_folder);
  if (!std::filesystem::exists(file)) return {};
  const auto json = nlohmann::json::parse(read_text_file(file, 4096), nullptr, false);
  const auto count = [&](const char* key) {
    constexpr uint64_t kMost = uint64_t{1} << 53;
    if (!json.contains(key) || !json[key].is_number_unsigned() || json[key].get<uint64_t>() > kMost)
      throw error(Code::data, "{} is damaged: it lacks the count '{}'", file.string(), key)
          .hint("without it nobody knows the spent privacy budget; restore it, or begin a new run");
    return json[key].get<int64_t>();
  };
  if (count("version") != kDrawsVersion)
    throw error(Code::unsupported, "{} has format version {}, and this Baton reads version {}", file.string(),
                count("version"), kDrawsVersion);
  DrawRecord record{.reserved = count("reserved"), .lost = count("lost"), .repeatable_after = std::nullopt};
  if (json.contains("repeatable_after")) record.repeatable_after = count("repeatable_after");
  if (json.contains("source")) record.source = count("source");
  return record;
}

void check_draws(const std::filesystem::path& run_folder, bool is_of_samples, int64_t step, int64_t draws) {
  const DrawRecord record = read_draws(run_folder);
  const int64_t reserved = record.reserved;
  if (is_of_samples && reserved < draws + record.lost)
    throw error(Code::data, "{} is missing, or older than the checkpoint", draws_file(run_folder).string())
        .hint("without it nobody knows the spent privacy budget; restore it, or begin a new run");
  if (!is_of_samples && reserved > step)
    throw error(Code::data,
                "clients may have got the weights of step {}, but the newest sound checkpoint is of step {}, "
                "and the same noise on a round with other clients would cancel",
                reserved, step)
        .hint("restore that checkpoint, or begin a new run");
}

void write_draws(const std::filesystem::path& run_folder, const DrawRecord& record) {
  nlohmann::json json = {{"version", kDrawsVersion}, {"reserved", record.reserved}, {"lost", record.lost}};
  if (record.repeatable_after) json["repeatable_after"] = *record.repeatable_after;
  if (record.source != 0) json["source"] = record.source;
  write_text_file(draws_file(run_folder), json.dump() + "\n");
}

}  // namespace baton
