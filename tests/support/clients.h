// A workbench for experiments with a group of clients, named c-0, c-1 and so on.
#pragma once

#include "baton/engine/data/arrays/array_file.h"
#include "support/workbench.h"

namespace baton::test {

/// The workbench's data, dealt to three clients that have the first layers.
inline const std::string kThreeClients = kBranchingExperiment + R"(devices: {c: {count: 3}, server: }
placement: [{device: c, until: early}, {device: server}]
clients: {scheme: splitfed_v1}
)";

/// Each client reads its own xN.npy and yN.npy.
inline const std::string kOwnFiles =
    "data={device: c, send: [label], train: {arrays: {input: 'x{index}.npy', label: 'y{index}.npy'}}}";

/// Without batch normalisation, so that the size of a batch changes only rounding.
inline const std::string kPlainLayers =
    "models.net.layers=[{type: conv, filters: 4, kernel: 3}, {type: tanh, name: early}, flatten, {type: "
    "dropout, p: 0.2}, "
    "{type: dense, units: 8}, {type: tanh, name: late}, {type: dense, units: 5}]";

class ClientsTest : public ::testing::Test {
 protected:
  TensorMap train(const std::string& out, const Names& assignments) {
    return bench.train(kThreeClients, out, overrides(assignments));
  }

  /// Cuts the workbench's data into the files of kOwnFiles.
  void write_shards(const Ints& sizes) const {
    const Tensor x = read_array(bench / "x.npy").values;
    const Tensor y = read_array(bench / "y.npy").values;
    for (int64_t index = 0, first = 0; index < std::ssize(sizes); first += sizes[index++]) {
      write_npy(bench / fmt::format("x{}.npy", index), x.rows(first, sizes[index]));
      write_npy(bench / fmt::format("y{}.npy", index), y.rows(first, sizes[index]));
    }
  }

  /// The bytes that links.json has of one kind on one link.
  int64_t crossed(const std::string& out, const std::string& from, const std::string& to,
                  const std::string& kind) const {
    const Json record = Json::parse(bench.read(out + "/links.json"));
    int64_t bytes = 0;
    for (const Json& link : record["links"]) {
      for (const Json& entry : link["tensors"])
        bytes += link["from"] == from && link["to"] == to && entry["kind"] == kind
                     ? entry["bytes"].get<int64_t>()
                     : 0;
    }
    return bytes;
  }

  Workbench bench;
};

}  // namespace baton::test
