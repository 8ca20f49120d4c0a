// Writes the kinds of files that users bring, and reads a data block from them.
#pragma once

#include "baton/engine/data/data_block.h"
#include "support/checks.h"

namespace baton::test {

/// `colour` gives a pixel's channel from its column, its row and the channel.
Picture painted(Extent size, const std::function<int(int64_t, int64_t, int)>& colour);
/// `sampling` is how many pixels share one value of colour.
std::string jpeg_of(const Picture& picture, int orientation = 1, Extent sampling = {1, 1});
/// `samples` are the rows as the file has them. `chunks` are names followed by their content, and come before
/// the rows.
std::string png_of(Extent size, int depth, int colour_type, const std::string& samples,
                   const Names& chunks = {});
std::string png_of(const Picture& picture);
std::string in_utf16(const std::string& latin1, bool big_endian);

/// Writes `count` noisy pictures of several sizes in each of the folders FOLDER/CLASS, whose colour tells the
/// class.
void write_class_folders(const Scratch& scratch, const std::string& folder, const Names& classes, int count);

/// Reads the block, given as YAML, in the scratch folder.
struct ReadData {
  ReadData(const Scratch& scratch, const std::string& text, const Preparation& given = {});

  const Field& field(const std::string& name, Source source = kTraining) const {
    return *block[source].find(name);
  }
  Tensor all(const std::string& name, Source source = kTraining, const Draw& draw = {}) const;

  DataBlock block;
  std::string warnings;
};

std::vector<double> values_of(const Tensor& tensor);

}  // namespace baton::test
