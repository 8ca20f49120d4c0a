// A table with `text`: a sentence or a pair in each row, which becomes one row of tokens.
#include <algorithm>

#include "baton/engine/base/checksum.h"
#include "baton/engine/base/units.h"
#include "baton/engine/data/pictures/picture_index.h"
#include "baton/engine/data/tables/label_column.h"
#include "baton/engine/data/tables/table_keys.h"
#include "baton/engine/text/chat_format.h"

namespace baton {
namespace {

/// Rows of tokens, laid end to end without their padding.
class SentenceRows {
 public:
  SentenceRows(Reading& reading, int64_t length)
      : reading_(reading), format_(reading.chat_format()), length_(length) {
    if (!format_.padding_id())
      throw error(Code::data, "the tokenizer has no token for padding, which rows of sentences need")
          .hint("take an encoder such as BERT. A language model learns from 'chat' data");
  }

  /// Each take keeps its cell, and the last gives the number under which the row's tokens are.
  void add_takes(const Sheet& sheet, const Names& columns, std::vector<Sheet::Take>& takes) {
    cells_.resize(columns.size());
    for (size_t index = 0; index < columns.size(); ++index) {
      takes.push_back({sheet.find(columns[index]), [this, index](std::string_view cell, int /*line*/) {
                         cells_[index] = cell;
                         return index + 1 == cells_.size() ? static_cast<double>(add(cells_)) : 0;
                       }});
    }
    last_take_ = takes.size() - 1;
  }

  /// Returns the row's number.
  int64_t add(std::span<const std::string_view> texts) {
    bool is_cut = false;
    Ints ids = format_.tokenizer().encode_sentences(texts, length_, is_cut);
    if (ids.empty()) throw error(Code::data, "its text is empty");
    cut_ += is_cut ? 1 : 0;
    empty_ += std::ranges::all_of(texts, &std::string_view::empty) ? 1 : 0;
    tokens_->insert(tokens_->end(), ids.begin(), ids.end());
    starts_.push_back(std::ssize(*tokens_));
    return std::ssize(starts_) - 2;
  }

  /// Those that no other cell has made bad samples.
  Ints good_rows(const NumberRows& rows) const {
    Ints numbers;
    for (int64_t row = 0; row < rows.size(); ++row)
      numbers.push_back(static_cast<int64_t>(rows[row][last_take_]));
    return numbers;
  }

  /// With the field `input`.
  Dataset data_of(const Ints& rows, const std::filesystem::path& file, Encoding encoding) const {
    if (cut_ > 0)
      reading_.warn(fmt::format("{} text(s) of {} are cut off at the 'sequence_length' of {} tokens",
                                format_count(cut_), file.string(), length_));
    if (empty_ > 0)
      reading_.warn(fmt::format("{} text(s) of {} are empty", format_count(empty_), file.string()));
    const auto load = [tokens = tokens_, starts = std::make_shared<const Ints>(starts_),
                       padding = *format_.padding_id()](int64_t row, const Draw& /*draw*/,
                                                        const Tensor& out) {
      std::ranges::fill(out.values<int64_t>(), padding);
      std::copy(tokens->begin() + (*starts)[row], tokens->begin() + (*starts)[row + 1],
                out.values<int64_t>().begin());
    };
    Dataset all{.fields = {{.name = kInputField,
                            .values = Tensor({DType::i64, {std::ssize(starts_) - 1, length_}}, nullptr),
                            .file = file,
                            .where = reading_.where,
                            .encoding = std::move(encoding),
                            .load = load,
                            .loaded_checksum = Checksum()
                                                   .add(std::as_bytes(std::span(*tokens_)))
                                                   .add(std::as_bytes(std::span(starts_)))
                                                   .value()}}};
    for (size_t row = 1; row < starts_.size(); ++row) all.lengths.push_back(starts_[row] - starts_[row - 1]);
    return take_rows(all, rows);
  }

 private:
  Reading& reading_;
  const ChatFormat& format_;
  int64_t length_;
  std::shared_ptr<std::vector<std::int32_t>> tokens_ = std::make_shared<std::vector<std::int32_t>>();
  Ints starts_ = {0};
  std::vector<std::string_view> cells_;
  size_t last_take_ = 0;
  int64_t cut_ = 0;
  int64_t empty_ = 0;
};

/// What the source states, over how the training data was read.
Encoding sentence_encoding(Setting& source, Reading& reading) {
  for (const char* key : {"columns", "drop", "field", "missing", "standardize"}) {
    if (const Setting* stated = source.find(key))
      throw stated->fault(Code::key,
                          "'{}' is for a table of numbers. With 'text', only that and 'label' are read", key);
  }
  const Encoding* known = reading.known(kInputField);
  if (known == nullptr || !known->tokenizer)
    throw source.fault(Code::key, "sentences need a tokenizer")
        .hint("give a model 'pretrained', or name a Hugging Face folder or model as data.tokenizer");
  Encoding encoding = reading.trained == nullptr ? Encoding{.tokenizer = known->tokenizer} : *known;
  encoding.kind = Encoding::Kind::sentences;
  encoding.padding_id = reading.chat_format().padding_id();
  encoding.format = read_table_format(source, encoding.format);
  if (source.find("id") != nullptr || !reading.id.empty())
    encoding.id_column =
        source.get("id", encoding.id_column.empty() ? reading.id : encoding.id_column).text();
  if (source.find("text") == nullptr) return encoding;
  const Names columns = listed(source, "text");
  if (columns.empty() || columns.size() > 2)
    throw source.at("text").fault(Code::value, "'text' names one column, or the two of a pair, but has {}",
                                  columns.size());
  if (reading.trained != nullptr && columns.size() != encoding.headings.size())
    throw source.at("text").fault(Code::value, "'text' must name {} column(s), as the training data's does",
                                  encoding.headings.size());
  encoding.headings = columns;
  return encoding;
}

/// Each line that is not blank is a sentence.
NewSamples read_new_lines(const std::filesystem::path& file, const Field& like, Reading& reading) {
  if (like.encoding.headings.size() != 1)
    throw error(Code::data, "the model takes pairs, so it needs a table with the columns {}",
                quoted_list(like.encoding.headings));
  const std::string text = reading.read_text(file, uint64_t{1} << 31U, {like.encoding.format.encoding});
  SentenceRows sentences(reading, like.values.shape()[1]);
  NewSamples samples;
  Ints rows;
  std::string_view rest = text;
  for (int64_t number = 1; !rest.empty(); ++number) {
    std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    rest.remove_prefix(line.size());
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<size_t>(rest.size(), 1));
    line = line.substr(0, line.find_last_not_of(" \t") + 1);
    if (line.empty()) continue;
    rows.push_back(sentences.add({&line, 1}));
    samples.names.push_back(fmt::format("line {}", number));
  }
  const Dataset data = sentences.data_of(rows, file, like.encoding);
  samples.field = data.fields[0];
  samples.lengths = data.lengths;
  return samples;
}

}  // namespace

Dataset read_sentences(Setting& source, Reading& reading) {
  constexpr int64_t kUsualLength = 128;
  const Encoding encoding = sentence_encoding(source, reading);
  const Field* trained = reading.trained == nullptr ? nullptr : reading.trained->find(kInputField);
  SentenceRows sentences(
      reading,
      source.get("sequence_length", trained == nullptr ? kUsualLength : trained->values.shape().back())
          .integer({.low = 8, .high = 1 << 16}));
  Names expected = encoding.headings;
  std::ranges::copy(listed(source, "label"), std::back_inserter(expected));
  Sheet sheet(source.at("csv").text(), encoding.format, source.find("encoding") != nullptr, expected, reading,
              encoding.headings);
  LabelColumns labels(sheet, source, reading);
  std::optional<IdColumn> ids;
  if (!reading.id.empty()) ids.emplace(sheet, encoding.id_column);
  std::vector<size_t> numeric;
  labels.add_numeric_columns(numeric);
  sheet.settle_decimal(numeric, stated_decimal(source), "");

  std::vector<Sheet::Take> takes;
  sentences.add_takes(sheet, encoding.headings, takes);
  labels.add_takes(takes);
  if (ids) ids->add_take(takes, true);
  const NumberRows rows = sheet.take(takes);
  Dataset data = sentences.data_of(sentences.good_rows(rows), sheet.file(), encoding);
  ColumnNotes notes;
  if (!labels.empty()) data.fields.push_back(labels.field(rows, notes, reading));
  if (ids) data.fields.push_back(ids->field(rows, reading));
  notes.warn(sheet, reading);
  return data;
}

NewSamples read_new_sentences(const std::string& name, const Field& like, Reading& reading) {
  if (lower_extension(name) == ".txt") return read_new_lines(reading.locate(name), like, reading);
  const Encoding& encoding = like.encoding;
  Sheet sheet(name, encoding.format, false, encoding.headings, reading, encoding.headings);
  SentenceRows sentences(reading, like.values.shape()[1]);
  std::vector<Sheet::Take> takes;
  sentences.add_takes(sheet, encoding.headings, takes);
  std::optional<IdColumn> ids;
  if (!encoding.id_column.empty() && sheet.has(encoding.id_column)) ids.emplace(sheet, encoding.id_column);
  if (ids) ids->add_take(takes, !reading.id.empty());
  const NumberRows rows = sheet.take(takes);
  const Dataset data = sentences.data_of(sentences.good_rows(rows), sheet.file(), encoding);
  NewSamples samples{.field = data.fields[0], .lengths = data.lengths};
  name_rows(samples, ids, rows, reading);
  return samples;
}

}  // namespace baton
