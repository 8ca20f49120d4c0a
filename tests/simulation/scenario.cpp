#include "simulation/scenario.h"

#include "baton/engine/data/arrays/array_file.h"
#include "baton/protocol/contracts/ownership.h"

namespace baton::test {
namespace {

constexpr const char* kSmall = R"(
data: {train: {arrays: {input: x.npy, label: y.npy}, limit: 10}, test: {arrays: {input: x.npy, label: y.npy}, limit: 4}}
models: {net: {layers: [{type: dense, units: 3, name: first}, dropout, {type: dense, units: 3, name: second}, {type: dense, units: 5}]}}
train: {epochs: 3, batch_size: 4, micro_batches: 2, optimizer: {type: sgd, lr: 0.1, momentum: 0.9}, clip_norm: 0.3}
devices: {a: {launch: join}, b: {launch: join}, c: {launch: join}}
recovery: {heartbeat_timeout: 400ms, progress_timeout: 2s}
)";

}  // namespace

Scenario::Scenario(Names overrides, Promise promise)
    : file_{scratch_.write("e.yaml", kSmall), std::move(overrides)},
      promise_(promise),
      outline_(file_.outline()) {
  write_npy(scratch_ / "x.npy", random_floats({43, 3}));
  write_npy(scratch_ / "y.npy", random_labels({43}, 5));
  // Two sites, with other numbers of rows, other ranges, and each a class and a category of its own.
  for (const int site : {0, 1}) {
    std::string table = "age,kind,y\n";
    for (int row = 0; row < 3 + (4 * site); ++row)
      table += fmt::format("{},{},{}\n", (30 * site) + row, "abc"[site + (row % 2)], "uvw"[site + (row % 2)]);
    scratch_.write(fmt::format("site-{}.csv", site), table);
  }
}

const ScheduledExperiment& Scenario::prepare(const Descriptions& descriptions) {
  if (!scheduled_) {
    Observer silent;
    scheduled_.emplace(file_.read(silent, {descriptions}), RunSchedule::Purpose::training, silent);
    descriptions_ = descriptions;
  }
  BATON_CHECK(keys_of(descriptions) == keys_of(descriptions_));
  for (const auto& [owner, description] : descriptions)
    BATON_CHECK(checksum_of(description) == checksum_of(descriptions_.at(owner)));
  return *scheduled_;
}

}  // namespace baton::test
