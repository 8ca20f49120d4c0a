// The messages about data that stays on its owner's device: what it is like, and how it is fed to the stages.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "baton/engine/losses/loss.h"
#include "baton/engine/model/answer_table.h"
#include "baton/engine/samples/partition.h"
#include "baton/protocol/privacy/secure_sum.h"

namespace baton {

/// Asks an owner what its data is like. `block` is its entry of `data`, as paths, with parts on separate
/// lines, and their values.
struct Describe {
  std::map<std::string, std::string> block;
  uint64_t seed = 0;
  /// For a client: its number in its group, and the partition of which it takes that share. With one client
  /// in the partition, it takes all.
  std::optional<int> client;
  Partition partition;
  /// As to_json_text() writes it: how some fields are to be made, whatever the owner's own files would give.
  std::string preparation;
  /// The answer is to be only a survey of the other fields, from which a common preparation is pooled.
  bool surveys = false;
  /// The other parties' blinded ids. If there are any, the answer is to be only these, blinded once more.
  std::string points;
  /// Set if the survey's statistics are to be summed securely.
  std::optional<SumStep> sum;
  bool operator==(const Describe&) const = default;
};

struct FieldDescription {
  std::string name;
  TensorType type;
  bool pictures = false;
  uint64_t checksum = 0;
  /// A checksum of its classes or characters, as in Encoding. The names leave only in a survey.
  uint64_t vocabulary = 0;
  /// Its rows add up to 1, so a loss that needs logits takes their logarithms.
  bool has_probabilities = false;
  bool operator==(const FieldDescription&) const = default;
};

struct SourceDescription {
  std::vector<FieldDescription> fields;
  /// Numbers that are equal where ids are, if the block has an `id`. An agent sends zeros, and the `points`.
  std::vector<uint64_t> ids;
  int64_t skipped = 0;
  /// As loosely_hashed_ids() gives them.
  std::vector<uint64_t> loose_ids;
  /// Only of new samples to predict, whose answers carry them.
  Names spelled_ids;
  /// Only of the training data: what survey_data_block() has found, as to_json_text() writes it.
  std::string survey;
  /// Of rows that end in padding, as rounded_lengths() gives them.
  Ints lengths;
  /// The ids and then the loose ids, as privacy/blinding.h has them.
  std::string points;
  /// Only of the training data: the kind of a request's `sum` as one byte, and then the answer to it.
  std::string sum_answer;
};

/// All that the orchestrator learns of owned data.
struct Description {
  BySource<SourceDescription> sources;

  /// It answers a request that `surveys`.
  bool is_survey() const { return sources[kTraining].fields.empty() && !is_blinding(); }
  /// It answers one that has `points`. They are those of its training data.
  bool is_blinding() const { return sources[kTraining].fields.empty() && !sources[kTraining].points.empty(); }
};

/// A stage that reads a field, or a term's scale, in one lane of a graph.
struct Route {
  int graph = 0;
  int stage = 0;
  int lane = 0;
  std::string name;
  /// For rows that end in padding: the length that the stage takes. Else 0.
  int64_t length = 0;
};

/// The samples of one owner or client.
struct DataShare {
  Describe request;
  /// Of the description that the run was planned with.
  uint64_t checksum = 0;
  uint64_t shuffle_seed = 0;
};

/// For a prediction whose answers stay with an owner: the table that it writes.
struct AnswerFile {
  /// Without a folder.
  std::string name;
  /// The result that it is made from.
  std::string result;
  AnswerForm form;
};

/// How an owner feeds its samples to the stages.
struct Feeding {
  /// A worker has one for each client, and any other owner has one.
  std::vector<DataShare> shares;
  /// The rows that all parties have, in their common order. Empty for all.
  BySource<Ints> rows;
  int64_t batch_size = 1;
  bool shuffle = false;
  std::vector<Route> routes;
  /// The terms that count its labels or mask, by their place in a RunBatch's weights. Of each, only the name
  /// and what counting and checking need cross the wire.
  std::map<int, Loss> terms;
  std::optional<AnswerFile> answers;
  /// For differential privacy: each step trains on a lot that the owner draws, of `batch_size` on average.
  bool draws_lots = false;
  /// Lots follow from the owner's own secret, unless it must draw alike with others. Owners that Baton starts
  /// here all get this one. Two parties elsewhere each get the other's key, and agree on one.
  std::string given_secret;
  std::string partner_key;
};

/// The weights that a file of the final model lacks, because they have never left the site.
struct KeptWeights {
  /// Of the share that holds them.
  int64_t step = 0;
  /// Their names in the share begin with this, and those in the file do not.
  std::string prefix;
  /// By their names in the file.
  std::map<std::string, uint64_t> checksums;
};

/// One file of the final model, for a site or a lone owner to keep.
struct SiteFile {
  /// Without a folder.
  std::string name;
  /// Bytes. The receiver may get them as a reference.
  Tensor content;
  /// How many files the model has.
  int64_t files = 1;
  /// As in a Plan.
  std::string lineage;
  /// If there are any, the file is a safetensors, to which the site adds them.
  KeptWeights kept;
  /// For a lone owner, whose agent may have started since it last had a plan.
  std::optional<DataShare> data;
};

/// The answer to the last SiteFile: all are on the site's disk.
struct ModelKept {};

}  // namespace baton
