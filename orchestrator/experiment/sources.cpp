#include "baton/orchestrator/experiment/sources.h"

#include "baton/engine/base/checksum.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/formats/narrow_weights.h"
#include "baton/engine/formats/shallow_json.h"
#include "baton/orchestrator/experiment/model_card.h"

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

/// Version 1 has no agreement, and version 2 nothing on clients.
constexpr int kSourcesVersion = 3;
constexpr const char* kFileName = "sources.json";

std::vector<ClientSize> parse_sizes(const std::string& client, const Json& pairs) {
  std::vector<ClientSize> sizes;
  for (const Json& pair : pairs) sizes.push_back({pair.at("samples"), pair.at("after_draws")});
  const auto is_possible = [](const ClientSize& size) {
    return size.samples >= 0 && size.samples < kMaxElements;
  };
  if (sizes.empty() || sizes[0].after_draws != 0 || !std::ranges::all_of(sizes, is_possible) ||
      !std::ranges::is_sorted(sizes, {}, &ClientSize::after_draws))
    throw error(Code::data, "the 'client_sizes' of '{}' are damaged", client);
  return sizes;
}

Sources parse(const Json& json) {
  if (json.at("version") != 1 && json.at("version") != 2 && json.at("version") != kSourcesVersion) {
    throw error(Code::unsupported, "it has format version {}, and this Baton reads up to version {}",
                json["version"].dump(), kSourcesVersion);
  }
  Sources sources;
  for (const Json& field : json.at("fields")) sources.data.fields.push_back(parse_outline(field));
  if (sources.data.fields.empty()) throw error(Code::data, "it has no field");
  json.at("checksums").get_to(sources.checksums);
  json.at("students").get_to(sources.students);
  json.value("tasks", Json::object()).get_to(sources.tasks);
  sources.agreement = {.fields = parse_preparation(json.value("agreed", Json::object()).dump()),
                       .is_of_first_release = json.value("of_first_release", true),
                       .is_stored = true,
                       .revisions = json.value("revisions", std::map<std::string, std::string>{}),
                       .epoch_samples = json.value("epoch_samples", int64_t{0}),
                       .deals_tests_evenly = json.value("deals_tests_evenly", true)};
  if (sources.agreement.epoch_samples < 0) throw error(Code::data, "its 'epoch_samples' is negative");
  const Json sizes = json.value("client_sizes", Json::object());
  for (const auto& [client, pairs] : sizes.items())
    sources.agreement.client_sizes[client] = parse_sizes(client, pairs);
  json.value("clients", Json::array()).get_to(sources.clients);
  return sources;
}

/// A quantised weight is not widened just for its checksum.
Tensor form_to_check(const Tensor& weight) {
  const Tensor stored = stored_form(weight);
  return is_quantized(stored.dtype()) ? stored : weight;
}

/// A party's checksum leaves its ids out, so the rows that they have matched stand for them.
uint64_t checksum_with_rows(const Experiment& experiment, const OwnedBlock& owned) {
  if (owned.rows[kTraining].empty() || experiment.agreement.is_of_first_release) return owned.checksum;
  Checksum sum;
  sum.add(checksum_text(owned.checksum));
  for (const Ints& rows : owned.rows) sum.add(std::as_bytes(std::span(rows)));
  return sum.value();
}

}  // namespace

std::string checksum_text(uint64_t checksum) { return fmt::format("{:016x}", checksum); }

std::string group_checksum(const Experiment& experiment, const std::string& last_client) {
  Checksum sum = Checksum().add(last_client);
  int begin = 0;
  for (const PlacedStage& stage : experiment.placement) {
    if (stage.on_clients && experiment.clients->scheme == Clients::Scheme::splitfed_v2)
      sum.add(fmt::format("{}-{}", begin, stage.end));
    begin = stage.end;
  }
  return sum.text();
}

StoredPreparation Sources::preparation() const {
  StoredPreparation stored{agreement};
  for (const Field& field : data.fields) stored.encodings[field.name] = field.encoding;
  return stored;
}

Sources sources_of(const Experiment& experiment) {
  Sources sources{.data = experiment.objective.data, .agreement = experiment.agreement};
  for (Field& field : sources.data.fields) {
    field.values = Tensor(field.values.type(), nullptr);
    field.load = nullptr;
  }
  for (const Source source : kSources) {
    for (const Field& field : experiment.data(source).fields) {
      if (field.is_here())
        sources.checksums[fmt::format("data.{}.{}", source == kTraining ? "train" : name_of(source),
                                      field.name)] = checksum_text(field.checksum());
    }
  }
  for (const Part& part : experiment.objective.parts) {
    sources.tasks[part.name] = task_of(experiment, part);
    if (!part.average_of.empty() || !part.control_of.empty()) continue;
    const std::string model = "models." + part.name;
    if (!part.onnx_file.empty())
      sources.checksums[model + ".onnx"] = checksum_text(file_checksum(part.onnx_file));
    if (part.pretrained)
      sources.checksums[model + ".config"] =
          checksum_text(file_checksum(part.pretrained->folder / "config.json"));
    Checksum frozen;
    Checksum base;
    for (const auto& [name, weight] : part.model.weights) {
      if (!part.model.adapters.empty() && part.imported.contains(name)) {
        sources.checksums[model + ".base"] = base.add(name).add(form_to_check(weight.value)).text();
      } else if (weight.role == Role::frozen) {
        sources.checksums[model + ".frozen"] = frozen.add(name).add(form_to_check(weight.value)).text();
      }
    }
  }
  for (const Phase& phase : experiment.phases) {
    Checksum rates;
    for (const Schedule& schedule : phase.training.schedules) {
      if (schedule.kind == Schedule::Kind::table)
        sources.checksums[fmt::format("{}steps {} to {}", kRatesSource, phase.earlier_steps + 1,
                                      phase.last_step())] =
            rates.add(std::as_bytes(std::span(schedule.factors))).text();
    }
    for (const Loss& loss : phase.objective.losses) {
      if (const auto* own = std::get_if<FileLossOptions>(&loss.options))
        sources.checksums[fmt::format("the file of the loss '{}'{}", loss.name,
                                      phase.name.empty() ? "" : " in " + phase.name)] =
            checksum_text(file_checksum(own->file));
    }
  }
  for (const OwnedBlock& owned : experiment.owned) {
    if (!owned.is_described) continue;
    sources.checksums[kDataSource + owned.device] = checksum_text(checksum_with_rows(experiment, owned));
    sources.checksums[kCodingSource + owned.device] = checksum_text(owned.coding);
  }
  if (experiment.clients) {
    sources.clients = names_of(experiment.clients->members);
    sources.checksums[kGroupSource] = group_checksum(experiment, sources.clients.back());
    sources.agreement.epoch_samples = experiment.clients->epoch_samples;
  }
  sources.students = experiment.phases.back().students;
  return sources;
}

void write_sources(const std::filesystem::path& folder, const Sources& sources) {
  Json json = {{"version", kSourcesVersion},     {"fields", Json::array()},
               {"checksums", sources.checksums}, {"students", sources.students},
               {"tasks", sources.tasks},         {"of_first_release", sources.agreement.is_of_first_release}};
  if (!sources.agreement.fields.empty()) json["agreed"] = Json::parse(to_json_text(sources.agreement.fields));
  if (!sources.agreement.revisions.empty()) json["revisions"] = sources.agreement.revisions;
  if (!sources.clients.empty())
    json.update({{"clients", sources.clients},
                 {"epoch_samples", sources.agreement.epoch_samples},
                 {"deals_tests_evenly", sources.agreement.deals_tests_evenly}});
  for (const auto& [client, sizes] : sources.agreement.client_sizes) {
    for (const auto& [samples, after_draws] : sizes)
      json["client_sizes"][client].push_back({{"samples", samples}, {"after_draws", after_draws}});
  }
  for (const Field& field : sources.data.fields) json["fields"].push_back(outline_of(field));
  write_text_file(folder / kFileName, json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

Sources read_sources(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kFileName;
  const std::string text = read_text_file(path, 1 << 28);
  try {
    return parse(parse_shallow(text));
  } catch (const Json::exception& failure) {
    throw error(Code::data, "{} is malformed: {}", path.string(), failure.what());
  } catch (const Error& failure) {
    throw failure.within(path.string());
  }
}

}  // namespace baton
