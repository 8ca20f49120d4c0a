// The list of the files that Baton has written into a folder. Pruning goes through it, so that it never
// removes a file that someone else has put there, whatever that file is called.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace baton {

class Manifest {
 public:
  static constexpr std::string_view kFileName = ".manifest";

  /// Reads the folder's manifest. A damaged one counts as none; one of a newer format throws.
  explicit Manifest(std::filesystem::path folder);

  /// The name that a temporary file of write_file() was to get. Any other name is returned as it is.
  static std::string final_name(const std::string& name);

  bool is_stored() const { return is_stored_; }
  /// For each file's name, its writer: a word that tells apart those who share the folder, or empty.
  const std::map<std::string, std::string>& files() const { return files_; }

  /// Lists a file that Baton is known to have written. The next announce() or remove() stores that.
  void adopt(const std::string& name) { files_.try_emplace(name); }
  /// Lists a file durably. Call it before writing the file, so that a crash leaves nothing unlisted. It also
  /// removes what interrupted writes have left, so only one process may write to the folder at a time.
  void announce(const std::string& name, const std::string& writer = "");
  /// Does nothing unless the file is listed.
  void remove(const std::string& name);

 private:
  void store();

  std::filesystem::path folder_;
  std::map<std::string, std::string> files_;
  bool is_stored_ = false;
};

}  // namespace baton
