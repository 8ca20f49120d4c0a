// What a run leaves with an owner, in the folder that its agent keeps of that run: the final model, and the
// answers of a prediction.
#pragma once

#include "baton/agent/core/jobs.h"
#include "baton/engine/data/data_block.h"

namespace baton {

/// Writes the files, and beside them how this site has prepared its `training` data, since the model may lack
/// statistics or names that never left here. `kept` are the weights that the job names. Returns the folder:
/// `record`, or for a run that has taken another's token, one beside it.
std::filesystem::path keep_model(const KeepJob& job, const TensorMap& kept,
                                 const std::filesystem::path& record, const Dataset& training);

/// Lives for one plan. Each batch's rows are a file of their own until the last has come, so that a
/// prediction can go on after this agent was lost.
class KeptAnswers {
 public:
  /// `feeding` has the file to write. The new samples are the test data.
  KeptAnswers(const Feeding& feeding, const DataBlock& data, const std::filesystem::path& record);

  /// Takes the results out of what the job has given. Returns whether the table is now whole.
  bool take(const TaskJob& job, TaskDone& done) const;
  const std::filesystem::path& file() const { return file_; }

 private:
  AnswerFile answers_;
  int64_t batch_size_;
  /// In the order of the answers.
  Names names_;
  std::filesystem::path file_;
};

}  // namespace baton
