// What the orchestrator and an owner both need to know of owned data: how it is asked for and described.
#pragma once

#include "baton/engine/data/data_block.h"
#include "baton/protocol/messages/messages.h"
#include "baton/protocol/privacy/secret.h"

namespace baton {

/// Takes the keys of a `data` block that say what to read.
Describe make_request(Setting block, uint64_t seed);

/// For a prediction whose answers stay with an owner, so that the orchestrator needs no id as it is written.
void keep_spelled_ids(Describe& request);
bool tells_spelled_ids(const Describe& request);

/// As files_to_read() gives them.
std::map<std::filesystem::path, std::set<std::string>> files_of_request(const Describe& request,
                                                                        const DataAccess& access);
DataBlock read_request(const Describe& request, const DataAccess& access);
/// For a request that `surveys`: what it finds, and the answer that says so.
Preparation survey_request(const Describe& request, const DataAccess& access);
Description describe_survey(const Preparation& found);
/// For each of the requests that surveyed, by device: the one that follows it, with the pooled preparation.
/// A client without an answer has no part in the pooling.
std::map<std::string, Describe> after_surveys(const std::map<std::string, Describe>& requests,
                                              const std::map<std::string, Description>& answers);
/// Throws for a column in which some of these sites have numbers, but fewer than the threshold. Its sums
/// would be theirs alone.
void refuse_thin_columns(const std::map<std::string, Description>& answers, int threshold);
/// One survey for all clients, from those without statistics and from the secure sum of these. Pooling any
/// number of copies of it changes nothing.
std::string pooled_survey(const std::map<std::string, Describe>& requests,
                          const std::map<std::string, Description>& answers, const SumTranscript& statistics);

/// What was read for a request. Several clients may have asked for the same, each to take its share of it.
class ReadData {
 public:
  ReadData(const Describe& request, DataBlock data);

  /// Whether this request would read the same.
  bool serves(const Describe& request) const;
  /// The rows that the request asks for.
  DataBlock share(const Describe& request) const;

 private:
  Describe request_;
  DataBlock data_;
  /// By client. Empty unless the data is dealt out.
  std::vector<BySource<Ints>> rows_;
};

/// In the folder that a site keeps of a run: the final model, unless that is a language model, and how the
/// site has made its own fields, as a JSON object with `version` and `fields`.
inline constexpr const char* kSiteModelFile = "model.onnx";
inline constexpr const char* kSitePreparationFile = "preparation.json";
inline constexpr int kSitePreparationVersion = 1;

Description describe_block(const DataBlock& data, const Describe& request);
/// Replaces its ids by points that only the key can make.
void blind_ids(Description& description, const Secret& key);
uint64_t checksum_of(const Description& description);

}  // namespace baton
