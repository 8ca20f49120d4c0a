#include "baton/orchestrator/records/link_record.h"

#include <nlohmann/json.hpp>
#include "baton/engine/formats/file.h"
#include "baton/orchestrator/planner/account.h"
#include "baton/orchestrator/records/run_log.h"

namespace baton {
namespace {

constexpr int kLinksVersion = 1;

}  // namespace

LinkRecord::LinkRecord(std::filesystem::path file, const Experiment& experiment, bool goes_on)
    : file_(std::move(file)), experiment_(experiment) {
  if (std::error_code ignored; !goes_on || !std::filesystem::exists(file_, ignored)) {
    // That has crossed before there was a record.
    for (const auto& [passage, volume] : account_of_describing(experiment).passages)
      links_[{passage.from, passage.to}][passage.cargo] = {static_cast<int64_t>(volume.tensors),
                                                           static_cast<int64_t>(volume.bytes)};
    return;
  }
  try {
    const Json json = Json::parse(read_text_file(file_, 1 << 28));
    if (json.at("version") != kLinksVersion)
      throw error(Code::unsupported, "{} has format version {}, and this Baton reads version {}",
                  file_.string(), json["version"].dump(), kLinksVersion);
    for (const Json& link : json.at("links")) {
      for (const Json& entry : link.at("tensors"))
        links_[{link.at("from"), link.at("to")}][{entry.at("kind"), entry.value("name", "")}] = {
            entry.at("count"), entry.at("bytes")};
    }
  } catch (const Json::exception& failure) {
    throw error(Code::data, "{} is malformed: {}", file_.string(), failure.what())
        .hint("remove it to go on without the earlier record");
  }
}

void LinkRecord::add(const Crossed& crossed) {
  for (const auto& [from, crossings] : crossed.senders) {
    for (const auto& [key, traffic] : crossings)
      links_[{from.label(), key.first.label()}][cargo_of(experiment_, key.second)] += traffic;
  }
}

void LinkRecord::write() const {
  Json links = Json::array();
  for (const auto& [ends, cargoes] : links_) {
    Json tensors = Json::array();
    int64_t bytes = 0;
    for (const auto& [cargo, traffic] : cargoes) {
      Json& entry = tensors.emplace_back(Json{{"kind", cargo.kind}});
      if (!cargo.name.empty()) entry["name"] = cargo.name;
      entry["count"] = traffic.tensors;
      entry["bytes"] = traffic.bytes;
      bytes += traffic.bytes;
    }
    links.push_back(
        {{"from", ends.first}, {"to", ends.second}, {"bytes", bytes}, {"tensors", std::move(tensors)}});
  }
  write_text_file(file_, dump({{"version", kLinksVersion}, {"links", std::move(links)}}, 1) + "\n");
}

}  // namespace baton
