#include "baton/orchestrator/launch/descriptions.h"

#include <nlohmann/json.hpp>
#include "baton/engine/formats/file.h"

namespace baton {
namespace {

using Json = nlohmann::json;

/// Version 1 was asked for without a preparation, and does not say which fields hold probabilities.
constexpr int kDescriptionVersion = 2;

std::filesystem::path file_of(const std::filesystem::path& run_folder, const std::string& device) {
  return run_folder / "identity/owners" / (device + ".json");
}

std::string text_of(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string text_of(const Describe& request) {
  const Partition& partition = request.partition;
  Json parts = Json::array({request.block, request.seed, request.client.value_or(-1), partition.clients,
                            partition.alpha, partition.shuffle});
  if (!request.preparation.empty()) parts.push_back(request.preparation);
  if (partition.shards > 0 || partition.deals_tests_alike || partition.pools_training)
    parts.push_back({partition.shards, partition.deals_tests_alike, partition.pools_training});
  return text_of(parts);
}

std::optional<Description> find_description(const std::filesystem::path& run_folder,
                                            const std::string& device, Describe request) {
  try {
    const Json json = Json::parse(read_text_file(file_of(run_folder, device), 1 << 30));
    if (json.at("version") == 1) request.preparation.clear();
    if (json.at("version") > kDescriptionVersion || json.at("request") != text_of(request))
      return std::nullopt;
    Description description;
    for (size_t index = 0; index < description.sources.size(); ++index) {
      const Json& source = json.at("sources").at(index);
      source.at("ids").get_to(description.sources.at(index).ids);
      description.sources.at(index).lengths = source.value("lengths", Ints{});
      source.at("skipped").get_to(description.sources.at(index).skipped);
      for (const Json& field : source.at("fields")) {
        const TensorType type{field.at("type"), field.at("shape").get<Shape>()};
        BATON_CHECK(type.dtype <= DType::boolean && !type.shape.empty() && type.elements() >= 0);
        description.sources.at(index).fields.push_back(
            {.name = field.at("name"),
             .type = type,
             .pictures = field.at("pictures"),
             .checksum = field.at("checksum"),
             .vocabulary = field.at("vocabulary"),
             .has_probabilities = field.value("probabilities", false)});
      }
    }
    return description;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace

void store_description(const std::filesystem::path& run_folder, const std::string& device,
                       const Describe& request, const Description& description) {
  Json json = {{"version", kDescriptionVersion}, {"request", text_of(request)}};
  for (const SourceDescription& source : description.sources) {
    Json fields = Json::array();
    for (const FieldDescription& field : source.fields) {
      fields.push_back({{"name", field.name},
                        {"type", field.type.dtype},
                        {"shape", field.type.shape},
                        {"pictures", field.pictures},
                        {"checksum", field.checksum},
                        {"vocabulary", field.vocabulary},
                        {"probabilities", field.has_probabilities}});
    }
    json["sources"].push_back(
        {{"fields", fields}, {"ids", source.ids}, {"skipped", source.skipped}, {"lengths", source.lengths}});
  }
  make_folder(file_of(run_folder, device).parent_path());
  write_text_file(file_of(run_folder, device), text_of(json), Readers::owner);
}

Descriptions take_stored_descriptions(const std::filesystem::path& run_folder, Outline& outline) {
  Descriptions stored;
  for (const auto& [owner, request] : outline.questions) {
    if (std::optional<Description> description = find_description(run_folder, owner, request))
      stored[owner] = *std::move(description);
  }
  if (!outline.has_clients && !outline.questions.empty()) {
    // The ids of a vertical split match only if they were blinded together.
    for (const auto& [owner, request] : outline.local_parties) {
      if (std::optional<Description> description = find_description(run_folder, owner, request))
        stored[owner] = *std::move(description);
    }
    if (stored.size() < outline.questions.size() + outline.local_parties.size()) return {};
  }
  std::erase_if(outline.questions, [&](const auto& question) { return stored.contains(question.first); });
  // The run has begun with the others, so the clients that it has never seen are late, and are not waited
  // for.
  if (outline.has_clients && !stored.empty()) outline.questions.clear();
  return stored;
}

}  // namespace baton
