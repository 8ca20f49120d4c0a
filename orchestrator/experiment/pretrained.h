// Models and tokenizers that an experiment names: a Hugging Face folder, or a name on the hub.
#pragma once

#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

enum class NeededFiles : uint8_t { tokenizer, all };

/// Finds the files, and downloads those that the cache lacks. The setting becomes an absolute path, or a name
/// with its commit, so that the stored experiment means the same files for good. A name that `revisions` has
/// keeps that commit, and any other is added.
PretrainedOrigin locate_pretrained(Setting& setting, const std::filesystem::path& folder, NeededFiles needed,
                                   std::map<std::string, std::string>& revisions,
                                   const DownloadWatcher& watcher);

/// The first entry of `models` that has `pretrained`, where a teacher counts last. Null if none has.
Setting* main_pretrained(Experiment& experiment);

/// Before any data is read: puts the tokenizer into `experiment.agreement`, if a source needs one.
void agree_on_tokenizer(Experiment& experiment, const std::filesystem::path& folder);
/// Makes the part's model from its `pretrained`, `keep_layers`, `outputs` and `until`.
void read_pretrained(Experiment& experiment, Part& part, Setting& setting,
                     const std::filesystem::path& folder);
/// Lets a decoder take the positions of packed rows. Throws if the model would mix the samples of such a row.
void fit_to_packing(const Experiment& experiment, Part& part, const Setting& setting);
/// The text of the ChatFormat that goes with a pretrained part: that of its training, if that read text.
std::string chat_format_of(Experiment& experiment, const Part& part);

}  // namespace baton
