#include "baton/orchestrator/experiment/yaml.h"

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <sstream>

#include "baton/engine/data/text_file.h"
#include "baton/engine/formats/file.h"

namespace baton {
namespace {

SourceLocation location(const std::string& file, const YAML::Mark& mark) {
  return {file, mark.line + 1, mark.column + 1};
}

Error too_deep() { return error(Code::limit, "the file nests more than {} levels deep", kMaxYamlDepth); }

/// Builds the tree from the parser's events. yaml-cpp's own tree hides repeated keys and lets aliases form
/// cycles.
class TreeBuilder final : public YAML::EventHandler {
 public:
  explicit TreeBuilder(std::string file) : file_(std::move(file)) {}

  Setting take() { return std::move(root_); }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override { leaf({}, mark, anchor); }
  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& value) override {
    leaf(value, mark, anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end())
      throw error(Code::syntax, "this alias refers to a value that contains it").at(location(file_, mark));
    count(found->second, mark);
    add(found->second, 0, mark);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(Setting::list(), mark, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Setting::map(), mark, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Subtree {
    Setting value;
    size_t size = 1;
    size_t depth = 1;
  };
  struct Open {
    Subtree tree;
    YAML::Mark mark;
    YAML::anchor_t anchor = 0;
    std::optional<Setting> key;
    std::map<std::string, int> key_lines;
    std::list<Setting> merges;
  };

  void count(const Subtree& tree, const YAML::Mark& mark) {
    if (open_.size() + tree.depth > kMaxYamlDepth + 1) throw too_deep().at(location(file_, mark));
    // Long texts count as several values, so that aliases cannot multiply them without bound either.
    values_ += tree.size;
    if (values_ <= kMaxYamlValues) return;
    throw error(Code::limit, "the file holds more than {} values, with its aliases expanded", kMaxYamlValues)
        .at(location(file_, mark));
  }

  void leaf(Setting value, const YAML::Mark& mark, YAML::anchor_t anchor) {
    constexpr size_t kBytesInAValue = 256;
    value.locate(location(file_, mark));
    const size_t size = 1 + (value.is_scalar() ? value.text().size() / kBytesInAValue : 0);
    Subtree tree{std::move(value), size};
    count(tree, mark);
    add(std::move(tree), anchor, mark);
  }

  void open(Setting value, const YAML::Mark& mark, YAML::anchor_t anchor) {
    value.locate(location(file_, mark));
    Subtree tree{std::move(value)};
    count(tree, mark);
    open_.push_back({std::move(tree), mark, anchor});
  }

  // The map's own keys win over merged ones, and earlier merges over later.
  void close() {
    Open done = std::move(open_.back());
    open_.pop_back();
    for (Setting& merged : done.merges) {
      if (!merged.is_map()) throw merged.fault(Code::syntax, "'<<' takes a map, or a list of maps");
      for (const Setting& entry : merged.children()) {
        if (done.key_lines.emplace(entry.key(), 0).second)
          done.tree.value.add(entry.key(), entry, entry.key_where());
      }
    }
    add(std::move(done.tree), done.anchor, done.mark);
  }

  void add(Subtree tree, YAML::anchor_t anchor, const YAML::Mark& mark) {
    if (anchor != 0) anchors_[anchor] = tree;
    if (open_.empty()) {
      root_ = std::move(tree.value);
      return;
    }
    Open& parent = open_.back();
    parent.tree.size += tree.size;
    parent.tree.depth = std::max(parent.tree.depth, tree.depth + 1);
    if (parent.tree.value.is_list()) {
      parent.tree.value.append(std::move(tree.value));
    } else if (parent.key) {
      add_entry(parent, *parent.key, std::move(tree.value));
      parent.key.reset();
    } else {
      if (!tree.value.is_scalar())
        throw error(Code::syntax, "a key must be a single word").at(location(file_, mark));
      parent.key = std::move(tree.value);
    }
  }

  static void add_entry(Open& map, const Setting& key, Setting value) {
    if (key.text() == "<<") {
      map.merges.splice(map.merges.end(), value.is_list() ? std::move(value.children()) : std::list{value});
      return;
    }
    if (const auto [first, fresh] = map.key_lines.emplace(key.text(), key.where().line); !fresh) {
      throw key.fault(Code::key, "key '{}' is repeated; it is also on line {}", key.text(), first->second)
          .hint("keep one of the two");
    }
    // An empty value has the place of whatever follows it.
    if (value.kind() == Setting::Kind::null) value.locate(key.where());
    map.tree.value.add(key.text(), std::move(value), key.where());
  }

  std::string file_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Subtree> anchors_;
  size_t values_ = 0;
  Setting root_;
};

std::string syntax_hint(const std::string& text) {
  const auto has = [&](std::string_view part) { return text.find(part) != std::string::npos; };
  if (has("\t")) return "the file has tabs; YAML is indented with spaces";
  if (has("\xc2\xa0"))
    return "the file has non-breaking spaces, as text from a web page does; replace them with plain ones";
  if (has("\r") && !has("\n")) return "the file's lines end in CR alone; save it with LF or CRLF";
  return "check the indentation, brackets and quotes on this line and the one before. A value that starts "
         "with '*' or '!' needs quotes";
}

bool fits_one_line(const Setting& setting, int levels) {
  if (setting.children().empty()) return true;
  if (levels <= 0) return false;
  return std::ranges::all_of(setting.children(), [&](const Setting& child) {
    const bool is_long_map = child.is_map() && child.children().size() > 2;
    return !is_long_map && fits_one_line(child, levels - 1);
  });
}

void emit(YAML::Emitter& out, const Setting& setting, bool in_list) {
  if (setting.kind() == Setting::Kind::null) {
    out << YAML::Null;
  } else if (setting.is_scalar()) {
    out << setting.text();
  } else {
    if (fits_one_line(setting, in_list ? 2 : 1)) out << YAML::Flow;
    out << (setting.is_map() ? YAML::BeginMap : YAML::BeginSeq);
    for (const Setting& child : setting.children()) {
      if (setting.is_map()) out << YAML::Key << child.key() << YAML::Value;
      emit(out, child, setting.is_list());
    }
    out << (setting.is_map() ? YAML::EndMap : YAML::EndSeq);
  }
}

void relocate(Setting& setting, const SourceLocation& where) {
  setting.locate(where, where);
  for (Setting& child : setting.children()) relocate(child, where);
}

Setting& item_of(Setting& list, const std::string& part, const SourceLocation& where) {
  for (Setting& item : list.items()) {
    const Setting* name = item.is_map() ? item.find("name") : nullptr;
    if (name != nullptr && name->is_scalar() && name->text() == part) return item;
  }
  size_t index = list.items().size();
  const char* end = part.data() + part.size();
  if (std::from_chars(part.data(), end, index).ptr != end || index >= list.items().size()) {
    throw error(Code::key, "'{}' has {} items, counted from 0, and none is '{}'", list.key(),
                list.items().size(), part)
        .at(where);
  }
  return *std::next(list.items().begin(), static_cast<int64_t>(index));
}

}  // namespace

Setting parse_yaml(const std::string& text, const std::string& file) {
  std::istringstream stream(text);
  try {
    YAML::Parser parser(stream);
    TreeBuilder first(file);
    TreeBuilder second(file);
    parser.HandleNextDocument(first);
    parser.HandleNextDocument(second);
    if (const Setting extra = second.take(); extra.kind() != Setting::Kind::null) {
      throw extra.fault(Code::syntax, "a second YAML document starts here; a file holds one experiment");
    }
    Setting root = first.take();
    if (root.where().file.empty()) root.locate({file, 1, 1});
    return root;
  } catch (const YAML::DeepRecursion& failure) {
    throw too_deep().at(location(file, failure.mark));
  } catch (const YAML::Exception& failure) {
    throw error(Code::syntax, "this is not valid YAML: {}", failure.msg)
        .at(location(file, failure.mark))
        .hint(syntax_hint(text));
  }
}

Setting load_yaml(const std::filesystem::path& file, std::vector<Warning>* warnings) {
  std::string text = read_text_file(file, kMaxYamlBytes);
  try {
    DecodedText decoded = decode_text(std::move(text));
    text = std::move(decoded.text);
    if (warnings != nullptr && !decoded.guessed_word.empty())
      warnings->push_back({{file.string()},
                           fmt::format("it is not Unicode, so it is read as Windows-1252, which gives words "
                                       "such as '{}'. If that is wrong, save it as UTF-8",
                                       decoded.guessed_word)});
  } catch (const Error& failure) {
    throw Error(Code::syntax, failure.what()).at({file.string()});
  }
  return parse_yaml(text, file.string());
}

std::string to_yaml(const Setting& setting) {
  YAML::Emitter out;
  emit(out, setting, false);
  return std::string(out.c_str()) + "\n";
}

Scalars scalars_of(const Setting& document) {
  Scalars values;
  size_t index = 0;
  for (const Setting& child : document.children()) {
    const std::string part = document.is_map() ? child.key() : std::to_string(index++);
    if (child.is_scalar()) values[part] = &child;
    for (const auto& [path, value] : scalars_of(child)) values[part + "." + path] = value;
  }
  return values;
}

void apply_override(Setting& document, const std::string& assignment) {
  const size_t equals = assignment.find('=');
  const SourceLocation where{"--set " + assignment};
  if (equals == std::string::npos || equals == 0) {
    throw error(Code::usage, "this is no KEY=VALUE")
        .at(where)
        .hint("for example: --set train.optimizer.lr=0.1");
  }
  Setting value = parse_yaml(assignment.substr(equals + 1), where.file);
  relocate(value, where);

  Setting* target = &document;
  std::istringstream path(assignment.substr(0, equals));
  size_t depth = 0;
  for (std::string part; std::getline(path, part, '.');) {
    if (++depth > kMaxYamlDepth) throw too_deep().at(where);
    if (target->is_list()) {
      target = &item_of(*target, part, where);
      continue;
    }
    target->expand_word();
    Setting* child = target->find(part);
    if (child == nullptr) {
      child = &target->set(part, {}, where);
      child->locate(where);
    }
    target = child;
  }
  target->assign(std::move(value));
  target->locate(where);
}

}  // namespace baton
