// A table as a source: its inputs, in as many codings as the models need, its labels and its ids.
#include <algorithm>
#include <list>
#include "baton/engine/data/ids.h"
#include "baton/engine/data/tables/label_column.h"
#include "baton/engine/data/tables/table_keys.h"

namespace baton {
namespace {

/// One field of inputs. A list keeps them in place, as their takes need.
struct CodedField {
  std::string name;
  TableCoder coder;
};
using CodedFields = std::list<CodedField>;

/// Uses the rows up, so that they and the fields are never both whole in memory.
std::vector<Field> encode_rows(const CodedFields& coded, const NumberRows& rows, const Sheet& sheet,
                               const Reading& reading) {
  constexpr int64_t kRowsAtOnce = 1 << 14;
  std::vector<Field> fields;
  for (const auto& [name, coder] : coded)
    fields.push_back({.name = name,
                      .values = Tensor({DType::f32, {rows.size(), coder.width()}}),
                      .file = sheet.file(),
                      .where = reading.where,
                      .encoding = coder.encoding()});
  for (int64_t first = 0; first < rows.size(); first += kRowsAtOnce) {
    const int64_t end = std::min(first + kRowsAtOnce, rows.size());
    auto field = fields.begin();
    for (const CodedField& own : coded) {
      const int64_t width = own.coder.width();
      float* out = (field++)->values.values<float>().data();
      for (int64_t row = first; row < end; ++row) own.coder.encode(rows[row], out + (row * width));
    }
    rows.discard_before(end);
  }
  return fields;
}

/// Reads one `csv` source.
class TableReader {
 public:
  TableReader(Setting& source, Reading& reading)
      : source_(source),
        reading_(reading),
        field_(source.get("field", usual_field()).text()),
        known_(reading.known(field_)),
        start_(starting_encoding()),
        sheet_(source.at("csv").text(), start_.format, source.find("encoding") != nullptr, expected_names(),
               reading) {}

  Dataset read();

 private:
  bool has_known_columns() const { return known_ != nullptr && !known_->columns.empty(); }
  std::string usual_field() const;
  Encoding starting_encoding() const;
  Names set_aside() const;
  Names expected_names() const;
  void choose_fields();
  void warn_of_unread_columns() const;
  void look_at_agreed_categories(ColumnNotes& notes) const;
  void settle_decimal(const LabelColumns& labels);
  void standardize(const NumberRows& rows, const std::vector<uint64_t>& ids);

  Setting& source_;
  Reading& reading_;
  std::string field_;
  /// Null unless the training data, a model or an agreement has said how the field is made.
  const Encoding* known_;
  /// That, with what the source states.
  Encoding start_;
  Sheet sheet_;
  CodedFields coded_;
};

std::string TableReader::usual_field() const {
  if (reading_.trained == nullptr) return kInputField;
  const std::vector<Field>& fields = reading_.trained->fields;
  const auto table =
      std::ranges::find_if(fields, [](const Field& own) { return !own.encoding.columns.empty(); });
  return table == fields.end() ? kInputField : table->name;
}

Encoding TableReader::starting_encoding() const {
  Encoding encoding = has_known_columns() ? *known_ : Encoding{Encoding::Kind::table};
  // A table of labels alone has no field of inputs to remember its format.
  if (!has_known_columns() && reading_.trained != nullptr && reading_.known(kLabelField) != nullptr)
    encoding.format = reading_.known(kLabelField)->format;
  encoding.format = read_table_format(source_, encoding.format);
  if (source_.find("id") != nullptr || !reading_.id.empty())
    encoding.id_column =
        source_
            .get("id", reading_.trained != nullptr && has_known_columns() ? encoding.id_column : reading_.id)
            .text();
  if (const Setting* rule = source_.find("missing"))
    encoding.fills_missing = rule->choice({"fill", "refuse"}) == "fill";
  return encoding;
}

Names TableReader::set_aside() const {
  Names names = listed(source_, "label");
  std::ranges::copy(listed(source_, "id"), std::back_inserter(names));
  return names;
}

Names TableReader::expected_names() const {
  Names names = set_aside();
  for (const Names& more : {listed(source_, "columns"), listed(source_, "drop"), names_of(start_.columns)})
    names.insert(names.end(), more.begin(), more.end());
  return names;
}

void TableReader::choose_fields() {
  coded_.push_back({field_, has_known_columns() ? TableCoder(sheet_, start_)
                                                : TableCoder(sheet_, start_, source_, set_aside())});
  for (auto [name, encoding] : reading_.all_known()) {
    if (name == field_ || !is_form_of(name, field_)) continue;
    encoding.format = start_.format;
    coded_.push_back({name, TableCoder(sheet_, std::move(encoding))});
  }
  if (reading_.trained != nullptr) return;
  for (const std::string& name : keys_of(start_.format.units)) {
    if (source_.find("units") != nullptr) sheet_.find(name);
  }
  if (reading_.all_known().empty()) return;
  for (const char* key : {"drop", "label"}) {
    for (const std::string& name : listed(source_, key)) {
      const size_t place = sheet_.find(name);
      if (std::ranges::any_of(coded_, [&](const CodedField& own) { return own.coder.reads(place); }))
        throw source_.at(key)
            .fault(Code::data, "'{}' names the column '{}', which a model was trained to read", key, name)
            .hint("to keep it from a new model only, list that one's inputs under 'columns' instead");
    }
  }
  if (has_known_columns() && source_.find("columns") == nullptr) warn_of_unread_columns();
}

void TableReader::warn_of_unread_columns() const {
  std::vector<bool> is_used(sheet_.names().size());
  for (const std::string& name : expected_names()) is_used[sheet_.find(name)] = true;
  Names unread;
  for (size_t place = 0; place < is_used.size(); ++place) {
    if (!is_used[place] && !sheet_.names()[place].empty()) unread.push_back(sheet_.names()[place]);
  }
  if (!unread.empty())
    reading_.warn(
        fmt::format("{}: the model was not trained on {}, so that is left out. Say so with 'drop', or "
                    "list under 'columns' all that a new model is to read",
                    sheet_.file().string(), quoted_list(unread, 8)));
}

// Clients' categories come pooled, so spellings that differ between them show only here.
void TableReader::look_at_agreed_categories(ColumnNotes& notes) const {
  if (reading_.trained != nullptr) return;
  const std::map<size_t, Names> stated = stated_categories(source_, sheet_);
  for (const Column& column : start_.columns) {
    const size_t place = sheet_.find(column.name);
    if (!column.categories.empty() && !stated.contains(place))
      notes.look_at_words(column.name, column.categories, sheet_.tally(place));
  }
}

void TableReader::settle_decimal(const LabelColumns& labels) {
  std::vector<size_t> numeric;
  for (const CodedField& own : coded_) own.coder.add_numeric_columns(numeric);
  labels.add_numeric_columns(numeric);

  const std::string mark = sheet_.settle_decimal(numeric, stated_decimal(source_), start_.decimal);
  for (CodedField& own : coded_) own.coder.set_decimal(mark);
}

void TableReader::standardize(const NumberRows& rows, const std::vector<uint64_t>& ids) {
  if (reading_.trained != nullptr || (has_known_columns() && known_->codes_table())) return;
  TableCoder& coder = coded_.front().coder;
  const Standardizing rule = read_standardizing(source_).value_or(Standardizing::pooled);
  coder.learn_statistics(rows, reading_.held_out(rows.size(), ids), reading_.is_survey);
  // A survey tells no more than pooling needs.
  const bool keeps_to_itself = rule == Standardizing::own && reading_.is_survey;
  if (rule == Standardizing::none || rule == Standardizing::stated || keeps_to_itself)
    coder.forget_statistics(keeps_to_itself);
  if (rule == Standardizing::stated) coder.take_statistics(source_.at("standardize"));
}

Dataset TableReader::read() {
  choose_fields();
  LabelColumns labels(sheet_, source_, reading_);
  std::optional<IdColumn> ids;
  if (!reading_.id.empty()) ids.emplace(sheet_, start_.id_column);
  settle_decimal(labels);

  std::vector<Sheet::Take> takes;
  for (CodedField& own : coded_) own.coder.add_takes(takes);
  labels.add_takes(takes);
  if (ids) ids->add_take(takes, true);
  const NumberRows rows = sheet_.take(takes);

  ColumnNotes notes;
  coded_.front().coder.learn_categories(notes, reading_);
  look_at_agreed_categories(notes);
  coded_.front().coder.note_gaps(notes);
  Dataset others;
  if (!labels.empty()) others.fields.push_back(labels.field(rows, notes, reading_));
  if (ids) others.fields.push_back(ids->field(rows, reading_));
  notes.warn(sheet_, reading_);
  standardize(rows, ids ? hashes_of(others.fields.back()) : std::vector<uint64_t>{});

  if (coded_.front().coder.encoding().columns.empty()) {
    if (labels.empty()) throw error(Code::data, "no column of {} is left", sheet_.file().string());
    others.fields[0].encoding.format = start_.format;
    return others;
  }
  Dataset data{encode_rows(coded_, rows, sheet_, reading_)};
  data.fields.insert(data.fields.end(), others.fields.begin(), others.fields.end());
  return data;
}

}  // namespace

Dataset read_csv(Setting& source, Reading& reading) {
  const Field* trained = reading.trained == nullptr ? nullptr : reading.trained->find(kInputField);
  if (source.find("text") != nullptr ||
      (trained != nullptr && trained->encoding.kind == Encoding::Kind::sentences))
    return read_sentences(source, reading);
  if (const Setting* length = source.find("sequence_length"))
    throw length->fault(Code::key, "'sequence_length' needs 'text', the column of sentences");
  return TableReader(source, reading).read();
}

NewSamples read_new_rows(const std::string& name, const Field& like, Reading& reading) {
  const Encoding& encoding = like.encoding;
  Names expected = names_of(encoding.columns);
  if (!encoding.id_column.empty()) expected.push_back(encoding.id_column);
  Sheet sheet(name, encoding.format, false, expected, reading);
  CodedFields coded;
  coded.push_back({like.name, TableCoder(sheet, encoding)});
  TableCoder& coder = coded.front().coder;
  std::vector<size_t> numeric;
  coder.add_numeric_columns(numeric);
  sheet.settle_decimal(numeric, "", encoding.decimal);

  std::vector<Sheet::Take> takes;
  coder.add_takes(takes);
  std::optional<IdColumn> ids;
  if (!encoding.id_column.empty() && sheet.has(encoding.id_column)) ids.emplace(sheet, encoding.id_column);
  if (ids) ids->add_take(takes, !reading.id.empty());
  const NumberRows rows = sheet.take(takes);
  ColumnNotes notes;
  coder.note_gaps(notes);
  notes.warn(sheet, reading);

  NewSamples samples;
  name_rows(samples, ids, rows, reading);
  samples.field = encode_rows(coded, rows, sheet, reading)[0];
  return samples;
}

}  // namespace baton
