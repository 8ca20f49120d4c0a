// A model on the Hugging Face hub, through the cache that Hugging Face's own libraries keep. What is there is
// taken without asking the network, and what is downloaded goes there for them too.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

namespace baton {

struct Download {
  std::string model;
  std::string file;
  std::int64_t bytes = 0;
  std::int64_t total_bytes = 0;
};
/// It may throw, to stop the download. The next one goes on from there.
using DownloadWatcher = std::function<void(const Download&)>;

namespace hub {

struct Reply;

class Repository {
 public:
  /// Whether the text has the form OWNER/NAME or OWNER/NAME@REVISION.
  static bool is_name(const std::string& text);
  Repository(const std::string& name_and_revision, DownloadWatcher watcher);

  /// Brings a file into folder(), and returns whether the model has it. Throws if the model is missing or
  /// gated. Where the hub cannot be asked, an optional file that the cache lacks counts as missing.
  bool fetch(const std::string& file, bool is_optional = false);

  const std::string& name() const { return name_; }
  /// These two are known once a file has been fetched.
  const std::string& commit() const { return commit_; }
  std::filesystem::path folder() const { return root_ / "snapshots" / commit_; }

 private:
  std::string url_of(const std::string& file) const;
  void learn_commit(const Reply& reply);
  void check_refusal(const Reply& reply) const;
  void store(const std::string& file, const Reply& about) const;
  void fill(const std::string& file, const std::filesystem::path& partial, std::int64_t size) const;

  std::string name_;
  std::string revision_;
  std::string commit_;
  std::filesystem::path root_;
  std::string token_;
  DownloadWatcher watcher_;
};

}  // namespace hub
}  // namespace baton
