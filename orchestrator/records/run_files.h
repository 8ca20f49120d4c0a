// Which files a run writes and which it depends on, so that no command replaces one by mistake. Paths are
// compared by where they lead, so a link hides nothing.
#pragma once

#include <filesystem>
#include <vector>
#include "baton/engine/base/setting.h"

namespace baton {

/// An empty file that a new run writes into its folder first, and removes once it has written sources.json.
/// While it is there, the run's own names in the folder are Baton's, and another new run may replace them.
inline constexpr const char* kStartingMarker = "starting";
/// The lock of a sweep, which also marks the folder as a sweep's.
inline constexpr const char* kSweepLock = "sweep-lock";

/// The files and folders that a loaded or stored experiment names: data, ONNX files, initial weights, and all
/// that the runs from which it takes models depend on. Not all of them need exist.
std::vector<std::filesystem::path> inputs_of(const Setting& document);

/// Throws if writing the file `output` would replace one of `inputs`, one of Baton's own files in a run
/// folder, or an input of such a run. That covers `run_folders` and any run folder that `output` lies in; an
/// entry that holds no run is ignored. Otherwise makes the output's folder.
void check_output(const std::filesystem::path& output, const std::vector<std::filesystem::path>& inputs,
                  const std::vector<std::filesystem::path>& run_folders);

/// The same for the folder of `predict --draw`, which gets a NAME.boxes.png for each image. An empty path
/// passes.
void check_drawings_folder(const std::filesystem::path& folder,
                           const std::vector<std::filesystem::path>& inputs,
                           const std::vector<std::filesystem::path>& run_folders);

/// Throws if a new run in `folder` would replace one of `inputs`, or anything that Baton did not leave there
/// for a run that never began. It writes nothing, and may be called again once the models are known.
void check_folder_is_free(const std::filesystem::path& folder, const Names& model_names,
                          const std::vector<std::filesystem::path>& inputs = {});

/// Throws if a sweep in `folder` would replace anything but the results of an earlier sweep.
void check_sweep_folder_is_free(const std::filesystem::path& folder);

}  // namespace baton
