#include "baton/protocol/contracts/ownership.h"

#include <algorithm>
#include <sstream>
#include "baton/engine/base/checksum.h"
#include "baton/engine/base/setting.h"
#include "baton/engine/data/files_to_read.h"
#include "baton/engine/data/ids.h"
#include "baton/engine/data/survey.h"
#include "baton/engine/data/text_file.h"
#include "baton/engine/losses/meaning.h"
#include "baton/engine/samples/lengths.h"
#include "baton/engine/samples/transforms.h"
#include "baton/protocol/contracts/masked_survey.h"
#include "baton/protocol/privacy/blinding.h"

namespace baton {
namespace {

/// In a path, an item of a list is this and its number.
constexpr char kItemMark = '\t';
constexpr const char* kKeepsIdsKey = "keeps_ids";

void flatten(const Setting& setting, const std::string& path, Describe& request) {
  if (setting.is_scalar()) request.block[path] = setting.text();
  size_t index = 0;
  for (const Setting& child : setting.children()) {
    // With leading zeros, the items of a list keep their order in a map of paths.
    const std::string part = setting.is_list() ? fmt::format("{}{:06}", kItemMark, index++) : child.key();
    flatten(child, path + "\n" + part, request);
  }
}

void restore_lists(Setting& setting) {
  for (Setting& child : setting.children()) restore_lists(child);
  if (setting.children().empty() || !setting.children().front().key().starts_with(kItemMark)) return;
  Setting list = Setting::list();
  for (Setting& child : setting.children()) list.append(std::move(child));
  setting.assign(std::move(list));
}

bool is_for_prediction(const Describe& request) {
  return std::ranges::any_of(request.block,
                             [](const auto& entry) { return entry.first.starts_with("test\ninputs\n"); });
}

SourceDescription describe_source(const DataBlock& block, Source which, const Describe& request) {
  const Dataset& data = block[which];
  SourceDescription source{.skipped = data.skipped};
  for (const Field& field : data.fields)
    source.fields.push_back({.name = field.name,
                             .type = field.values.type(),
                             .pictures = field.pictures,
                             .checksum = field.checksum(),
                             .vocabulary = field.encoding.vocabulary(),
                             .has_probabilities = meaning_of(field) == Meaning::probabilities});
  if (!data.lengths.empty()) source.lengths = rounded_lengths(data.lengths, data.fields[0].values.shape()[1]);
  const auto id = request.block.find("id");
  if (id == request.block.end() || data.samples() == 0) return source;
  // It would confirm a guess of the whole column. Only a run of release 0.1, whose requests prepare the ids,
  // has stored it.
  for (FieldDescription& field : source.fields) {
    if (field.name == id->second && !parse_preparation(request.preparation).contains(field.name))
      field.checksum = 0;
  }
  // For a prediction, only the new samples are matched, and those may come without ids.
  const bool predicts = is_for_prediction(request);
  if (predicts && (which != kTest || data.find(id->second) == nullptr)) return source;
  source.ids = hashed_ids(data, id->second);
  source.loose_ids = loosely_hashed_ids(*data.find(id->second));
  if (tells_spelled_ids(request)) source.spelled_ids = spelled_ids(*data.find(id->second));
  return source;
}

Setting block_of_request(const Describe& request) {
  constexpr int kDeepest = 4;
  Setting block = Setting::map();
  for (const auto& [path, value] : request.block) {
    if (std::ranges::count(path, '\n') > kDeepest)
      throw error(Code::limit, "the data block nests too deeply");
    Setting* place = &block;
    std::istringstream parts(path);
    for (std::string part; std::getline(parts, part);) {
      // The paths are sorted, so those that begin alike follow each other.
      std::list<Setting>& entries = place->entries();
      place = !entries.empty() && entries.back().key() == part ? &entries.back()
                                                               : &place->add(part, Setting::map());
    }
    place->assign(value);
  }
  restore_lists(block);
  return block;
}

Survey survey_among(const std::map<std::string, Description>& answers, const std::string& device) {
  try {
    return {device, parse_preparation(answers.at(device).sources[kTraining].survey)};
  } catch (const Error& failure) {
    throw failure.within(fmt::format("device '{}'", device));
  }
}

Preparation pool_of_clients(const std::map<std::string, Describe>& requests,
                            const std::map<std::string, Description>& answers) {
  // In the order of their numbers, which fixes the order of the sums.
  std::map<int, std::string> clients;
  for (const auto& [device, request] : requests) {
    if (request.surveys && request.client && answers.contains(device)) clients[*request.client] = device;
  }
  // Clients that each take a share of one data set have all surveyed the whole of it.
  if (!clients.empty() && requests.at(clients.begin()->second).partition.clients > 1)
    clients.erase(std::next(clients.begin()), clients.end());
  std::vector<Survey> surveys;
  for (const auto& entry : clients) surveys.push_back(survey_among(answers, entry.second));
  return surveys.empty() ? Preparation{} : pool_surveys(surveys);
}

}  // namespace

Describe make_request(Setting block, uint64_t seed) {
  // Reading them fills in their defaults, so that a stored experiment makes the same request.
  if (read_picture_steps(block).empty()) block.set("transforms", {});
  Describe request{.seed = seed, .partition = {.seed = seed}};
  for (const Setting& entry : block.children()) {
    if (entry.key() == "id" || std::ranges::count(reading_keys(), entry.key()) > 0)
      flatten(entry, entry.key(), request);
  }
  return request;
}

void keep_spelled_ids(Describe& request) { request.block[kKeepsIdsKey] = "true"; }

bool tells_spelled_ids(const Describe& request) {
  return is_for_prediction(request) && !request.block.contains(kKeepsIdsKey);
}

std::map<std::filesystem::path, std::set<std::string>> files_of_request(const Describe& request,
                                                                        const DataAccess& access) {
  Setting block = block_of_request(request);
  return files_to_read(block, access, parse_preparation(request.preparation));
}

DataBlock read_request(const Describe& request, const DataAccess& access) {
  Setting block = block_of_request(request);
  return read_data_block(block, access, request.seed, parse_preparation(request.preparation));
}

Preparation survey_request(const Describe& request, const DataAccess& access) {
  Setting block = block_of_request(request);
  return survey_data_block(block, access, request.seed, parse_preparation(request.preparation));
}

Description describe_survey(const Preparation& found) {
  Description description;
  description.sources[kTraining].survey = to_json_text(found);
  return description;
}

std::map<std::string, Describe> after_surveys(const std::map<std::string, Describe>& requests,
                                              const std::map<std::string, Description>& answers) {
  const Preparation of_clients = pool_of_clients(requests, answers);
  std::map<std::string, Describe> next;
  for (auto [device, request] : requests) {
    if (!request.surveys) continue;
    Preparation agreed = parse_preparation(request.preparation);
    agreed.merge(request.client ? Preparation(of_clients) : pool_surveys({survey_among(answers, device)}));
    request.preparation = to_json_text(agreed);
    request.surveys = false;
    request.sum.reset();
    next[device] = std::move(request);
  }
  return next;
}

void refuse_thin_columns(const std::map<std::string, Description>& answers, int threshold) {
  std::map<std::pair<std::string, std::string>, int> sites;
  for (const auto& answer : answers) {
    const auto [device, found] = survey_among(answers, answer.first);
    for (const auto& [field, encoding] : found) {
      for (const Column& column : encoding.columns)
        sites[{field, folded(column.name)}] += column.count > 0 ? 1 : 0;
    }
  }
  for (const auto& [column, count] : sites) {
    if (count == 0 || count >= threshold) continue;
    throw error(Code::data, "only {} site(s) have numbers in the column '{}', but a secure sum needs {}",
                count, column.second, threshold)
        .hint("leave the column out, or state its mean and deviation");
  }
}

std::string pooled_survey(const std::map<std::string, Describe>& requests,
                          const std::map<std::string, Description>& answers,
                          const SumTranscript& statistics) {
  // Columns that differ get their own error first.
  Preparation pooled = pool_of_clients(requests, answers);
  take_moments(pooled, statistics.numbers(statistics.remaining_masks()));
  return to_json_text(pooled);
}

ReadData::ReadData(const Describe& request, DataBlock data) : request_(request), data_(std::move(data)) {
  if (!request.client) std::ranges::for_each(data_, check_has_samples);
  if (request.client && request.partition.clients > 1) rows_ = deal_sources(data_, request.partition);
}

bool ReadData::serves(const Describe& request) const {
  Describe alike = request;
  if (request.client && request_.client) alike.client = request_.client;
  return alike == request_;
}

DataBlock ReadData::share(const Describe& request) const {
  if (rows_.empty()) return data_;
  DataBlock share;
  for (const Source source : kSources) {
    share.at(source) = take_rows(data_.at(source), rows_.at(request.client.value()).at(source));
    // The bad samples were skipped once, so only the first client reports them.
    if (request.client > 0) share.at(source).skipped = 0;
  }
  return share;
}

Description describe_block(const DataBlock& data, const Describe& request) {
  Description description;
  for (const Source source : kSources) description.sources[source] = describe_source(data, source, request);
  return description;
}

void blind_ids(Description& description, const Secret& key) {
  for (SourceDescription& source : description.sources) {
    for (std::vector<uint64_t>* ids : {&source.ids, &source.loose_ids}) {
      source.points += blinded(points_of(*ids), key);
      std::ranges::fill(*ids, 0);
    }
  }
}

uint64_t checksum_of(const Description& description) {
  Checksum sum;
  for (const SourceDescription& source : description.sources) {
    for (const FieldDescription& field : source.fields)
      sum.add(field.name).add(std::to_string(field.checksum));
  }
  return sum.value();
}

}  // namespace baton
