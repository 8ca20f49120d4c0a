#include "baton/agent/worker/kept_results.h"

#include <algorithm>
#include <utility>

#include "baton/agent/worker/device_limits.h"
#include "baton/engine/base/checksum.h"
#include "baton/engine/data/ids.h"
#include "baton/engine/data/tables/table_file.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/formats/safetensors.h"
#include "baton/engine/samples/batches.h"
#include "baton/protocol/contracts/ownership.h"

namespace baton {
namespace {

/// The orchestrator chooses the name, and must reach no other file with it.
std::filesystem::path file_in(const std::filesystem::path& folder, const std::string& name) {
  const bool is_plain = !name.empty() && !name.starts_with('.') &&
                        name.find_first_of(std::string("/\0", 2)) == std::string::npos;
  if (!is_plain || name == kApprovalsFile || name == kOwnerLogFile)
    throw error(Code::protocol, "it may not write a file named '{}'", name);
  return folder / name;
}

/// Until it is whole, the file has another name, so that nobody takes it for the model.
void write_with(const TensorMap& kept, const std::filesystem::path& file, const Tensor& content) {
  const std::filesystem::path others = file.parent_path() / ".others.safetensors";
  write_tensors(others, {content});
  Safetensors whole = open_safetensors(others);
  std::filesystem::remove(others);
  for (const auto& [name, value] : kept) whole.tensors[name] = value;
  write_safetensors(file, whole);
}

/// Their ids, the names of their files, or else their numbers.
Names names_of_samples(const Feeding& feeding, const Dataset& samples) {
  const std::map<std::string, std::string>& block = feeding.shares.at(0).request.block;
  const Field* ids = block.contains("id") ? samples.find(block.at("id")) : nullptr;
  const auto named =
      std::ranges::find_if(samples.fields, [](const Field& field) { return field.spellings != nullptr; });
  Names all;
  if (ids != nullptr) {
    all = spelled_ids(*ids);
  } else if (named != samples.fields.end()) {
    all = *named->spellings;
  }
  while (std::ssize(all) < samples.samples()) all.push_back(std::to_string(all.size()));
  if (feeding.rows[kTest].empty()) return all;
  Names common;
  for (const int64_t row : feeding.rows[kTest]) common.push_back(all.at(row));
  return common;
}

}  // namespace

std::filesystem::path keep_model(const KeepJob& job, const TensorMap& kept,
                                 const std::filesystem::path& record, const Dataset& training) {
  std::filesystem::path folder = record;
  if (!job.lineage.empty()) folder += "-" + Checksum().add(job.lineage).text();
  make_folder(folder);
  for (const auto& [name, content] : job.files) {
    const std::filesystem::path file = file_in(folder, name);
    if (kept.empty()) {
      write_tensors(file, {content});
    } else {
      write_with(kept, file, content);
    }
  }
  Preparation own;
  for (const Field& field : training.fields) own[field.name] = field.encoding;
  write_text_file(folder / kSitePreparationFile, fmt::format("{{\"version\": {}, \"fields\": {}}}\n",
                                                             kSitePreparationVersion, to_json_text(own)));
  return folder;
}

KeptAnswers::KeptAnswers(const Feeding& feeding, const DataBlock& data, const std::filesystem::path& record)
    : answers_(feeding.answers.value()),
      batch_size_(feeding.batch_size),
      names_(names_of_samples(feeding, data[kTest])),
      file_(file_in(record / "answers", answers_.name)) {
  // The orchestrator may never have learnt the names of the classes.
  const Field* labels = data[kTraining].find(kLabelField);
  if (answers_.form.classes.empty() && labels != nullptr) answers_.form.classes = labels->encoding.names;
}

bool KeptAnswers::take(const TaskJob& job, TaskDone& done) const {
  const std::vector<TensorValue> results = std::exchange(done.results, {});
  const auto result = std::ranges::find(results, answers_.result, &TensorValue::name);
  if (result == results.end()) return false;
  const Tensor output = result->value.cast(DType::f32);
  const int64_t width = answers_.form.width_of(output);
  const Batching batching{std::ssize(names_), batch_size_};
  if (output.shape()[0] != batching.size_of(job.batch))
    throw error(Code::shape, "the model's output has no row for each sample");
  std::string rows = job.batch == 1 ? csv_line(answers_.form.header(width)) : "";
  for (int64_t row = 0; row < output.shape()[0]; ++row)
    rows += csv_line(answers_.form.row(names_.at(batching.first_sample(job.batch) + row),
                                       output.rows(row, 1).values<float>()));

  const std::filesystem::path parts = file_.parent_path() / ("." + answers_.name);
  make_folder(parts);
  write_text_file(parts / std::to_string(job.batch), rows, Readers::owner);
  if (!job.is_last_batch) return false;
  std::string table;
  for (int64_t batch = 1; batch <= job.batch; ++batch)
    table += read_text_file(parts / std::to_string(batch), INT32_MAX);
  write_text_file(file_, table, Readers::owner);
  std::error_code ignored;
  std::filesystem::remove_all(parts, ignored);
  return true;
}

}  // namespace baton
