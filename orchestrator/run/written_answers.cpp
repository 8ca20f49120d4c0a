#include "baton/orchestrator/run/written_answers.h"

#include <algorithm>

#include "baton/engine/base/random.h"
#include "baton/engine/samples/lengths.h"

namespace baton {
namespace {

/// Each sample has a stretch of the stream to itself, so its answer does not depend on its batch.
AnswerDraft::Row row_to_write(const Dataset& data, int64_t sample, const AnswerWriter& writer,
                              const RandomStream& stream) {
  const Tensor tokens = data.find(kInputField)->gather({&sample, 1});
  const Tensor labels = data.find(kLabelField)->gather({&sample, 1});
  const auto prompt = tokens.values<int64_t>().first(prompt_length(labels.values<int64_t>()));
  AnswerDraft::Row row{.sample = sample, .prompt = {prompt.begin(), prompt.end()}};
  std::vector<std::uint32_t> words(writer.most_tokens);
  stream.words(static_cast<uint64_t>(sample) << 16U, words);
  // 24 bits, since a float would round more up to 1.
  for (const std::uint32_t word : words) row.draws.push_back(static_cast<float>(word >> 8U) * 0x1p-24F);
  return row;
}

/// Any earlier answers of the conversation become part of the prompt.
void replace_last_answer(const Ints& answer, std::span<int64_t> tokens, std::span<int64_t> labels) {
  const int64_t prompt = prompt_length(labels);
  BATON_CHECK(!answer.empty() && prompt - 1 + std::ssize(answer) <= std::ssize(tokens));
  std::fill(tokens.begin() + prompt, tokens.end(), 0);
  std::ranges::fill(labels, kNoLabel);
  std::copy(answer.begin(), answer.end() - 1, tokens.begin() + prompt);
  std::ranges::copy(answer, labels.begin() + prompt - 1);
}

}  // namespace

Source WrittenAnswers::source_of(const Prefetcher::Batch& samples) const {
  return *std::ranges::find(kSources, samples.data, [&](Source source) { return &experiment_.data(source); });
}

std::optional<AnswerDraft> WrittenAnswers::draft_for(const RunSchedule::Item& item,
                                                     const Prefetcher::Batch& samples) const {
  const Dataset& data = *samples.data;
  const bool is_on_policy = item.is_on_policy();
  if (!is_on_policy && data.lacks_answer.empty()) return std::nullopt;
  const Source source = source_of(samples);
  const AnswerWriter* writer = (is_on_policy ? phase_.student_writer : phase_.teacher_writer).get();
  const RandomStream stream(experiment_.seed, fmt::format("answers/{}", name_of(source)),
                            is_on_policy ? item.order.step : 0);
  std::vector<AnswerDraft::Row> rows;
  for (const int64_t sample : samples.rows) {
    if (is_on_policy || (data.lacks_answer[sample] && !taught_.at(source).contains(sample)))
      rows.push_back(row_to_write(data, sample, *writer, stream));
  }
  if (rows.empty()) return std::nullopt;
  return AnswerDraft(*writer, std::move(rows));
}

int64_t WrittenAnswers::fill_in(const Prefetcher::Batch& samples, const std::optional<AnswerDraft>& written,
                                TensorMap& loaded) {
  const bool is_on_policy = written && &written->writer() == phase_.student_writer.get();
  Answers of_student;
  Answers& answers = is_on_policy ? of_student : taught_.at(source_of(samples));
  if (written) {
    for (const AnswerDraft::Row& row : written->rows()) answers[row.sample] = row.answer;
  }
  int64_t count = 0;
  for (int64_t index = 0; index < std::ssize(samples.rows); ++index) {
    const std::span<int64_t> labels = loaded.at(kLabelField).rows(index, 1).values<int64_t>();
    if (const auto found = answers.find(samples.rows[index]); found != answers.end())
      replace_last_answer(found->second, loaded.at(kInputField).rows(index, 1).values<int64_t>(), labels);
    count += labels.rend() -
             std::find_if(labels.rbegin(), labels.rend(), [](int64_t label) { return label != kNoLabel; });
  }
  return count;
}

}  // namespace baton
