// A model's config.json. It notes which keys are read, so that none that matters is passed over in silence.
#pragma once

#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>

#include "baton/engine/base/spelling.h"
#include "baton/engine/base/tensor.h"

namespace baton {

class ModelConfig {
 public:
  /// With `kept_blocks`, it is that of a model with only those.
  explicit ModelConfig(const std::filesystem::path& file, const Ints& kept_blocks = {});

  std::string json_text() const;

  /// A key whose value is null counts as missing. Each throws for a value of another kind.
  bool has(const std::string& key);
  bool is_null(const std::string& key) const;
  /// At least 1.
  int64_t count(const std::string& key, std::optional<int64_t> usual = {});
  double number(const std::string& key, std::optional<double> usual = {});
  bool flag(const std::string& key, bool usual);
  std::string text(const std::string& key, const std::string& usual);
  Names texts(const std::string& key);
  /// The names of `id2label`, in the order of their numbers. Empty without that key.
  Names class_names();
  /// One number, or a list of them.
  std::vector<double> numbers(const std::string& key, const std::vector<double>& usual);
  bool is_object(const std::string& key);
  /// For keys that change nothing in this family.
  void pass_over(const Names& keys) { read_.insert(keys.begin(), keys.end()); }
  /// The keys of an object become keys of their own, such as "rope_scaling.factor".
  void open(const std::string& key);

  /// The error for a setting that Baton cannot compute.
  Error refusal(const std::string& key) const;
  /// Throws for an unread key that may change the arithmetic. Returns the other ones that it does not know.
  Names check_unread() const;

 private:
  void keep_blocks(const Ints& kept);
  const nlohmann::json* find(const std::string& key);
  Error misfit(const std::string& key, std::string_view wanted) const;

  std::filesystem::path file_;
  std::shared_ptr<nlohmann::json> json_;
  std::set<std::string> read_;
};

}  // namespace baton
