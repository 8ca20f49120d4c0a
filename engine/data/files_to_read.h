// What a `data` block would read, for an owner who must approve of that first.
#pragma once

#include <set>

#include "baton/engine/data/reading.h"

namespace baton {

/// The keys of a data block whose values are files or folders under its `root`.
inline constexpr std::array kFileKeys = {"arrays", "images",  "coco",     "voc",        "csv",  "text",
                                         "tokens", "cifar10", "cifar100", "unlabelled", "chat", "inputs"};

/// Each file or folder, as `access` locates it, with what is taken from it: a table's columns, or the field
/// that an array fills. It opens no file but a table whose columns the block does not list, to learn their
/// names. `given` is as in Reading.
std::map<std::filesystem::path, std::set<std::string>> files_to_read(Setting& block, const DataAccess& access,
                                                                     const Preparation& given);

}  // namespace baton
