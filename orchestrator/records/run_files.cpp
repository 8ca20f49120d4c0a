#include "baton/orchestrator/records/run_files.h"

#include <glob.h>
#include <algorithm>
#include <array>
#include <cstring>
#include <set>
#include "baton/engine/data/files_to_read.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/formats/paths.h"
#include "baton/engine/formats/safetensors.h"
#include "baton/orchestrator/experiment/sections.h"
#include "baton/orchestrator/experiment/yaml.h"
#include "baton/orchestrator/records/checksum_log.h"
#include "baton/protocol/transport/keys.h"

namespace baton {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

/// All that a run writes into its folder, apart from a MODEL.safetensors for each model.
constexpr std::array kRunNames = {
    "experiment.yaml", "sources.json", "summary.json",  "metrics.jsonl", "events.jsonl", "links.json",
    "checkpoints",     "report.html",  "activity.json", "trace.json",    "profile.json", "identity",
    "join-token",      "agents",       "lock",          kStartingMarker, kChecksumFile,  "join-links"};
constexpr std::array kSweepNames = {"report.html", "runs.csv", "summary.csv", "errors.log", kSweepLock};

/// A link counts even if its target is missing, since writing would go through it.
bool is_taken(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool is_empty_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && fs::is_empty(path, ignored);
}

bool has_experiment_and_sources(const fs::path& folder) {
  return is_taken(folder / "experiment.yaml") && is_taken(folder / "sources.json");
}

/// Everything under a folder, at any depth. Nothing for a file.
Paths contents_of(const fs::path& folder) {
  Paths paths;
  std::error_code failure;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, failure);
  for (; !failure && entry != fs::recursive_directory_iterator(); entry.increment(failure))
    paths.push_back(entry->path());
  return paths;
}

/// Null unless the map has a single value under that key.
const Setting* scalar_at(const Setting& map, std::string_view key) {
  const auto found = std::ranges::find(map.children(), key, &Setting::key);
  return found != map.children().end() && found->is_scalar() ? &*found : nullptr;
}

/// Collects the files and folders that experiments and runs depend on.
class Dependencies {
 public:
  void add_experiment(const Setting& document) {
    for (const Setting& section : document.children()) {
      if (section.key() == "data") add_data(section, {}, false);
      if (section.key() != "models") continue;
      for (const Setting& model : section.children()) add_model(model);
    }
  }

  void add_run(const fs::path& folder) {
    if (!has_experiment_and_sources(folder) || !seen_runs_.insert(real_path(folder)).second) return;
    for (const std::string_view name : kRunNames) {
      // Nothing reads the report, and `baton report` may write it anew.
      if (name != "report.html") add_own(folder / name);
    }
    Setting document;
    try {
      document = load_yaml(folder / "experiment.yaml");
    } catch (const Error&) {
      // A command that needs this run's experiment says itself what is wrong with it.
      return;
    }
    add_experiment(document);
    for (const Setting& section : document.children()) {
      if (section.key() != "models") continue;
      for (const Setting& model : section.children()) {
        add_own(folder / (model.key() + ".safetensors"));
        add_own(folder / fmt::format("{}{}.safetensors", model.key(), kControlSuffix));
      }
    }
  }

  /// Baton's own files and folders in run folders. Nothing may be written there, even under a new name.
  Paths own;
  /// The user's files and folders.
  Paths inputs;

 private:
  void add_own(const fs::path& path) {
    own.push_back(path);
    // A checkpoint may have been moved to another disk, and a link left in its place.
    for (const fs::path& inner : contents_of(path)) {
      if (std::error_code ignored; fs::is_symlink(inner, ignored)) own.push_back(inner);
    }
  }

  void add_weights(const fs::path& file) {
    inputs.push_back(file);
    if (file.extension() != ".json") return;
    try {
      for (const auto& entry : read_shard_index(file)) inputs.push_back(entry.second);
    } catch (const Error&) {
      // An index that cannot be read names no file to protect, and whoever needs its weights is told why.
      return;
    }
  }

  void add_model(const Setting& model) {
    if (const Setting* onnx = scalar_at(model, "onnx")) {
      inputs.emplace_back(onnx->text());
      inputs.emplace_back(onnx->text() + ".data");
    }
    if (const Setting* weights = scalar_at(model, "weights")) add_weights(weights->text());
    if (const Setting* folder = scalar_at(model, "pretrained")) {
      for (const char* name : {"model.safetensors", "model.safetensors.index.json"})
        add_weights(fs::path(folder->text()) / name);
    }
    if (const Setting* run = scalar_at(model, "run")) add_run(run->text());
  }

  void add_data(const Setting& setting, fs::path root, bool names_files) {
    if (const Setting* stated = scalar_at(setting, "root"); stated != nullptr && root.empty())
      root = stated->text();
    // Loading makes a root absolute, unless its files are on another machine.
    if (setting.is_scalar() && names_files && root.is_absolute()) add_data_file(root / setting.text());
    for (const Setting& child : setting.children())
      add_data(child, root, names_files || std::ranges::count(kFileKeys, child.key()) > 0);
  }

  void add_data_file(std::string name) {
    // FILE.npz:ARRAY picks one array of an archive.
    if (const size_t pick = name.rfind(".npz:"); pick != std::string::npos)
      name.resize(pick + std::strlen(".npz"));
    inputs.emplace_back(name);
    // With clients, a placeholder in braces stands for each client's own file.
    std::string pattern;
    bool is_in_braces = false;
    for (const char character : name) {
      if (character == '{') {
        pattern += '*';
        is_in_braces = true;
      } else if (is_in_braces) {
        is_in_braces = character != '}';
      } else {
        if (std::string_view("*?[\\").find(character) != std::string_view::npos) pattern += '\\';
        pattern += character;
      }
    }
    glob_t matches{};
    if (name.find('{') != std::string::npos && glob(pattern.c_str(), 0, nullptr, &matches) == 0)
      inputs.insert(inputs.end(), matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
    globfree(&matches);
  }

  std::set<fs::path> seen_runs_;
};

/// Those of the runs that a command names, and of any run that its output would land in.
Dependencies dependencies_near(const fs::path& output, const Paths& run_folders) {
  Dependencies dependencies;
  for (const fs::path& folder : run_folders) dependencies.add_run(folder);
  for (fs::path folder = real_path(output); folder.has_relative_path(); folder = folder.parent_path())
    dependencies.add_run(folder);
  return dependencies;
}

bool is_within_any(const fs::path& path, const Paths& places) {
  return std::ranges::any_of(places, [&](const fs::path& place) { return is_within(path, place); });
}

/// A new file in a folder of data replaces nothing.
bool would_replace(const fs::path& file, const Paths& inputs) {
  std::error_code ignored;
  return fs::exists(file, ignored) && is_within_any(file, inputs);
}

void check_file(const fs::path& file, const Paths& inputs, const Dependencies& runs, std::string_view flag) {
  const std::string hint = fmt::format("choose another {}", flag);
  if (would_replace(file, inputs))
    throw error(Code::usage, "writing {} would replace a file that this command needs", file.string())
        .hint(hint);
  if (would_replace(file, runs.inputs))
    throw error(Code::usage, "writing {} would replace a file that a run was made from", file.string())
        .hint(hint);
  if (is_within_any(file, runs.own))
    throw error(Code::usage, "writing {} would replace or add to a run's own files", file.string())
        .hint(hint);
}

bool file_starts_with(const fs::path& file, std::string_view prefix) {
  try {
    return read_text_file(file, 4096).starts_with(prefix);
  } catch (const Error&) {
    return false;
  }
}

bool is_key_file(const fs::path& file) { return file_starts_with(file, "baton-key-1\n"); }

bool is_token_file(const fs::path& file) {
  try {
    Token::parse(read_text_file(file, 4096));
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// Earlier releases wrote no marker. What they left of a run that never began is known by its content.
bool is_left_by_baton(const fs::path& folder, std::string_view name) {
  if (name == "lock") return is_empty_file(folder / name);
  if (name == "join-token") return is_token_file(folder / name);
  // The key is the first file of the identity, and agents start after it is written.
  const bool has_identity = is_key_file(folder / "identity/key");
  if (name == "identity") return has_identity;
  if (name != "agents" || !is_folder(folder / name)) return false;
  // An agent that was started by hand may keep its state there before any run does.
  std::error_code ignored;
  return has_identity ||
         std::ranges::all_of(fs::directory_iterator(folder / name, ignored),
                             [](const auto& agent) { return is_key_file(agent.path() / "key"); });
}

Error overwrite_error(std::string_view writer, const fs::path& path) {
  return error(Code::usage, "the {} would overwrite {}", writer, path.string())
      .hint("choose another --out folder");
}

}  // namespace

Paths inputs_of(const Setting& document) {
  Dependencies dependencies;
  dependencies.add_experiment(document);
  dependencies.inputs.insert(dependencies.inputs.end(), dependencies.own.begin(), dependencies.own.end());
  return dependencies.inputs;
}

void check_output(const fs::path& output, const Paths& inputs, const Paths& run_folders) {
  if (is_folder(output))
    throw error(Code::usage, "--output needs a file's name, but {} is a folder", output.string());
  // A command reads only the images in a folder that it is given, and no --output is an image.
  Paths input_files = inputs;
  std::erase_if(input_files, is_folder);
  const Dependencies runs = dependencies_near(output, run_folders);
  check_file(output, input_files, runs, "--output");
  // The weights of a large model go into a second file.
  if (output.extension() == ".onnx") check_file(output.string() + ".data", input_files, runs, "--output");
  if (!output.parent_path().empty()) make_folder(output.parent_path());
}

void check_drawings_folder(const fs::path& folder, const Paths& inputs, const Paths& run_folders) {
  if (folder.empty()) return;
  if (is_taken(folder) && !is_folder(folder))
    throw error(Code::usage, "--draw needs a folder, but {} is a file", folder.string());
  const Dependencies runs = dependencies_near(folder, run_folders);
  // Among a run's images, the drawings would be taken for samples.
  if (is_within_any(folder, runs.own) || is_within_any(folder, runs.inputs)) {
    throw error(Code::usage, "drawing into {} would change a folder that a run depends on", folder.string())
        .hint("choose another --draw folder");
  }
  for (const fs::path& file : contents_of(folder)) {
    if (file.string().ends_with(".boxes.png")) check_file(file, inputs, runs, "--draw folder");
  }
}

void check_folder_is_free(const fs::path& folder, const Names& model_names, const Paths& inputs) {
  if (has_experiment_and_sources(folder))
    throw error(Code::usage, "{} already holds a run", folder.string())
        .hint("go on with it with --resume, or choose another --out folder");
  if (is_taken(folder / kSweepLock))
    throw error(Code::usage, "{} holds a sweep", folder.string()).hint("choose another --out folder");
  const bool is_marked = is_empty_file(folder / kStartingMarker);
  for (const std::string_view name : kRunNames) {
    const fs::path path = folder / name;
    if (!is_taken(path)) continue;
    if (!is_marked && !is_left_by_baton(folder, name)) throw overwrite_error("run", path);
    for (const fs::path& input : inputs) {
      if (is_taken(input) && is_within(input, path)) throw overwrite_error("run", input);
    }
  }
  // The marker is written before the models are known, so it does not cover their weights.
  for (const std::string& model : model_names) {
    const fs::path weights = folder / (model + ".safetensors");
    if (is_taken(weights)) throw overwrite_error("run", weights);
  }
}

void check_sweep_folder_is_free(const fs::path& folder) {
  if (is_empty_file(folder / kSweepLock)) return;
  // A run that is still going has yet to write its report.
  if (has_experiment_and_sources(folder)) throw overwrite_error("sweep", folder / "report.html");
  for (const char* name : kSweepNames) {
    if (is_taken(folder / name)) throw overwrite_error("sweep", folder / name);
  }
}

}  // namespace baton
