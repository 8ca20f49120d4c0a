// The source `chat`: conversations in JSON Lines, of which the model learns the answers.
#include <algorithm>
#include <numeric>
#include <set>

#include "baton/engine/base/checksum.h"
#include "baton/engine/base/units.h"
#include "baton/engine/data/reading.h"
#include "baton/engine/data/text/chat_sample.h"
#include "baton/engine/formats/shallow_json.h"

namespace baton {
namespace {

/// Samples laid end to end. A token's label is the next one, so the last of a sample is no input.
struct TokenRows {
  struct Entry {
    std::int32_t input = 0;
    std::int32_t label = kNoLabel;
  };

  std::vector<Entry> entries;
  /// One more than there are samples.
  Ints starts = {0};
  /// By sample.
  std::vector<bool> lacks_answer;
  /// The samples of each row.
  std::vector<Ints> rows;

  int64_t samples() const { return std::ssize(starts) - 1; }
  std::span<const Entry> of(int64_t sample) const {
    return std::span(entries).subspan(starts[sample], starts[sample + 1] - starts[sample]);
  }
};

class ChatReader {
 public:
  ChatReader(Reading& reading, std::filesystem::path file, int64_t length, bool takes_prompts)
      : reading_(reading),
        format_(reading.chat_format()),
        file_(std::move(file)),
        length_(length),
        takes_prompts_(takes_prompts) {}

  TokenRows read() {
    constexpr uint64_t kMostBytes = uint64_t{1} << 31U;
    const std::string text = reading_.read_text(file_, kMostBytes, {.name = "UTF-8", .is_stated = true});
    if (trimmed_line(text).starts_with('[')) {
      read_list(text);
    } else {
      read_lines(text);
    }
    report();
    return std::move(tokens_);
  }

  int64_t without_answer() const { return without_answer_; }

 private:
  /// Tools' descriptions nest far more than most files.
  static constexpr int kDeepestLevel = 64;

  static std::string_view trimmed_line(std::string_view line) {
    return line.substr(std::min(line.size(), line.find_first_not_of(" \t\r\n")));
  }

  static nlohmann::ordered_json parsed(std::string_view text) {
    try {
      return parse_shallow(text, kDeepestLevel);
    } catch (const nlohmann::json::exception& failure) {
      const std::string_view why = failure.what();
      throw error(Code::data, "it is no JSON: {}", why.substr(why.find(' ') + 1));
    }
  }

  void read_lines(std::string_view text) {
    for (int64_t number = 1; !text.empty() && tokens_.samples() < reading_.limit; ++number) {
      const std::string_view line = text.substr(0, text.find('\n'));
      text.remove_prefix(std::min(text.size(), line.size() + 1));
      if (!trimmed_line(line).empty()) add(fmt::format("line {}", number), [&] { return parsed(line); });
    }
  }

  /// Alpaca's and ShareGPT's files are usually one list.
  void read_list(std::string_view text) {
    nlohmann::ordered_json list;
    try {
      list = parsed(text);
    } catch (const Error& failure) {
      throw reading_.discreet(failure.within(file_.string()).hint("each line must be an object, in braces"));
    }
    for (size_t index = 0; index < list.size() && tokens_.samples() < reading_.limit; ++index)
      add(fmt::format("sample {}", index + 1), [&] { return list[index]; });
  }

  template <typename Parse>
  void add(const std::string& place, const Parse& parse) {
    MarkedTokens sample;
    try {
      sample = read_chat_sample(parse(), format_, length_, takes_prompts_);
    } catch (const Error& failure) {
      const Error placed = failure.within(fmt::format("{}, {}", file_.string(), place));
      // A feature that the template lacks is no fault of the sample's.
      if (failure.code() == Code::unsupported) throw reading_.discreet(placed);
      return reading_.reject(placed);
    }
    const bool lacks_answer =
        takes_prompts_ && !sample.ids.empty() && std::ranges::count(sample.is_trained, true) == 0;
    if (lacks_answer) {
      sample.ids.push_back(format_.end_ids().empty() ? 0 : format_.end_ids()[0]);
      sample.is_trained.push_back(true);
    }
    int64_t end = std::min<int64_t>(std::ssize(sample.ids), length_);
    const bool is_cut =
        std::find(sample.is_trained.begin() + end, sample.is_trained.end(), true) != sample.is_trained.end();
    // What follows the last trained token changes nothing.
    while (end > 1 && !sample.is_trained[end - 1]) --end;
    if (end <= 1) {
      ++without_answer_;
      return;
    }
    cut_ += is_cut ? 1 : 0;
    endless_ +=
        !is_cut && !lacks_answer && std::ranges::count(format_.end_ids(), sample.ids[end - 1]) == 0 ? 1 : 0;
    for (int64_t at = 1; at < end; ++at)
      tokens_.entries.push_back(
          {static_cast<std::int32_t>(sample.ids[at - 1]),
           static_cast<std::int32_t>(sample.is_trained[at] ? sample.ids[at] : kNoLabel)});
    tokens_.starts.push_back(std::ssize(tokens_.entries));
    tokens_.lacks_answer.push_back(lacks_answer);
  }

  void report() const {
    if (tokens_.samples() == 0 && without_answer_ > 0)
      throw error(Code::data, "no sample of {} has an answer within its first {} tokens", file_.string(),
                  length_)
          .hint("raise 'sequence_length'");
    if (without_answer_ > 0)
      reading_.warn(
          fmt::format("{} sample(s) of {} are left out, since no answer begins within their first {} tokens",
                      format_count(without_answer_), file_.string(), length_));
    if (endless_ > 0)
      reading_.warn(fmt::format(
          "the answers of {} sample(s) of {} have no end token, so they do not teach the model to stop",
          format_count(endless_), file_.string()));
    if (cut_ > 0)
      reading_.warn(
          fmt::format("the answers of {} sample(s) of {} are cut off at the 'sequence_length' of {} tokens",
                      format_count(cut_), file_.string(), length_));
  }

  Reading& reading_;
  const ChatFormat& format_;
  std::filesystem::path file_;
  int64_t length_;
  bool takes_prompts_;
  TokenRows tokens_;
  int64_t without_answer_ = 0;
  int64_t cut_ = 0;
  int64_t endless_ = 0;
};

/// The longest sample goes first, and each into the row that it fills best.
std::vector<Ints> packed_rows(const TokenRows& tokens, int64_t length) {
  Ints order(tokens.samples());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](int64_t sample) { return tokens.of(sample).size(); });
  std::vector<Ints> rows;
  std::set<std::pair<int64_t, size_t>> rooms;  // what each row has left, and its number
  for (const int64_t sample : order) {
    const int64_t size = std::ssize(tokens.of(sample));
    const auto best = rooms.lower_bound({size, 0});
    const auto [room, row] =
        best == rooms.end() ? std::pair{length, rows.size()} : rooms.extract(best).value();
    rows.resize(std::max(rows.size(), row + 1));
    rows[row].push_back(sample);
    rooms.emplace(room - size, row);
  }
  return rows;
}

void write_row(const TokenRows& tokens, int64_t row, std::string_view field, std::span<int64_t> out) {
  // Padding has no label and comes last, so no token that counts sees it.
  std::ranges::fill(out, field == kLabelField ? kNoLabel : 0);
  for (const int64_t sample : tokens.rows[row]) {
    const std::span<const TokenRows::Entry> entries = tokens.of(sample);
    for (int64_t at = 0; at < std::ssize(entries); ++at) {
      if (field == kPositionField) {
        out[at] = at;
      } else {
        out[at] = field == kInputField ? entries[at].input : entries[at].label;
      }
    }
    out = out.subspan(entries.size());
  }
}

}  // namespace

Dataset read_chat(Setting& source, Reading& reading) {
  constexpr int64_t kUsualLength = 1024;
  const Field* trained = reading.trained == nullptr ? nullptr : reading.trained->find(kInputField);
  const int64_t length =
      source.get("sequence_length", trained == nullptr ? kUsualLength : trained->values.shape().back())
          .integer({.low = 2, .high = 1 << 20});
  const bool is_training_packed = trained != nullptr && reading.trained->find(kPositionField) != nullptr;
  const bool packs = source.get("pack", is_training_packed).boolean();
  if (trained != nullptr && (trained->encoding.kind != Encoding::Kind::chat || packs != is_training_packed))
    throw source.fault(Code::value,
                       "'{}' must be 'chat' data like the training data, and be packed if that is",
                       source.key());
  const std::filesystem::path file = reading.locate(source.at("chat").text());
  ChatReader reader(reading, file, length, reading.takes_prompts() && !packs);
  const auto tokens = std::make_shared<TokenRows>(reader.read());
  if (packs) tokens->rows = packed_rows(*tokens, length);
  for (int64_t sample = 0; !packs && sample < tokens->samples(); ++sample) tokens->rows.push_back({sample});

  Ints lengths;
  for (const Ints& row : tokens->rows) {
    lengths.push_back(0);
    for (const int64_t sample : row) lengths.back() += std::ssize(tokens->of(sample));
  }
  Checksum checksum;
  checksum.add(std::as_bytes(std::span(tokens->entries))).add(std::as_bytes(std::span(tokens->starts)));
  Dataset data{.skipped = reader.without_answer()};
  if (std::ranges::count(tokens->lacks_answer, true) > 0) {
    data.lacks_answer = tokens->lacks_answer;
    checksum.add(std::string(data.lacks_answer.begin(), data.lacks_answer.end()));
  }
  for (const char* name : {kInputField, kLabelField, kPositionField}) {
    if (!packs && name == std::string_view(kPositionField)) continue;
    data.fields.push_back(
        {.name = name,
         .values = Tensor({DType::i64, {std::ssize(lengths), length}}, nullptr),
         .file = file,
         .where = reading.where,
         .encoding = {.kind = Encoding::Kind::chat},
         .load = [tokens, name](int64_t row, const Draw& /*draw*/,
                                const Tensor& out) { write_row(*tokens, row, name, out.values<int64_t>()); },
         .loaded_checksum = checksum.value()});
  }
  data.fields[0].encoding.tokenizer = reading.known(kInputField)->tokenizer;
  data.lengths = std::move(lengths);
  return data;
}

}  // namespace baton
