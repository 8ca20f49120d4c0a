// What one step sends among 256 devices. The table in docs/architecture.md has these counts.
#include <fmt/ranges.h>

#include "baton/engine/graph/cut_name.h"
#include "simulation/world.h"

namespace baton::test {
namespace {

constexpr int kStages = 16;
constexpr int kReplicas = 16;
constexpr int kMicroBatches = 32;
constexpr int kWidth = 15;

Names sixteen_by_sixteen() {
  Names devices;
  Names layers;
  Names stages;
  for (int stage = 0; stage < kStages; ++stage) {
    devices.push_back(fmt::format("s{}: {{launch: join, count: {}}}", stage, kReplicas));
    layers.push_back(fmt::format("{{type: dense, units: {}, name: layer{}}}", kWidth, stage));
    stages.push_back(fmt::format("{{devices: s{0}, until: layer{0}}}", stage));
  }
  return {
      fmt::format("devices={{{}}}", fmt::join(devices, ", ")),
      fmt::format("models.net.layers=[{}]", fmt::join(layers, ", ")),
      fmt::format("placement=[{}]", fmt::join(stages, ", ")),
      "data={train: {arrays: {input: x.npy, label: y.npy}}}",
      fmt::format("train={{steps: 1, batch_size: {0}, micro_batches: {0}, optimizer: sgd}}", kMicroBatches),
      "recovery={}"};
}

/// Empty for a message that is no part of a step.
std::string kind_of(const Message& message) {
  if (std::holds_alternative<Norms>(message)) return "norms";
  if (std::holds_alternative<Order>(message) || std::holds_alternative<OrderDone>(message))
    return "orders and reports";
  const auto* tensor = std::get_if<TensorValue>(&message);
  if (tensor == nullptr) return "";
  const std::optional<CutName> cut = CutName::parse(tensor->name);
  if (!cut) return "data";
  return cut->kind == CutName::Kind::partial || cut->kind == CutName::Kind::total ? "sums" : "cuts";
}

TEST(Scale, OneStepOn256DevicesSendsWhatTheManualSays) {
  Scenario scenario(sixteen_by_sixteen());
  World world(scenario, {.is_steady = true});
  std::map<std::string, int64_t> messages;
  std::map<std::string, int64_t> bytes_of_one;
  world.tap = [&](const Party& from, const Message& message) {
    const std::string kind = kind_of(message);
    if (!kind.empty()) ++messages[kind];
    const auto* tensor = std::get_if<TensorValue>(&message);
    if (tensor != nullptr && from == Party::device("s7-3"))
      bytes_of_one[kind] += std::ssize(tensor->value.bytes());
  };
  world.run();
  EXPECT_EQ(messages,
            (std::map<std::string, int64_t>{
                {"cuts", 960}, {"data", 96}, {"norms", 3840}, {"orders and reports", 512}, {"sums", 11520}}));
  constexpr double kActivationBytes = sizeof(float) * kWidth;
  EXPECT_EQ(bytes_of_one["cuts"], 2 * 2 * kActivationBytes);
  EXPECT_NEAR(bytes_of_one["sums"] / (kActivationBytes * (kWidth + 1)), 2.8, 0.05);
}

}  // namespace
}  // namespace baton::test
