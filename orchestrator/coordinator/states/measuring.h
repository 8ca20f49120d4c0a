// The devices time their kernels, all at once, and then their links. It is a generation of its own, because
// agents link to each other for it.
#pragma once

#include "baton/orchestrator/coordinator/run_state.h"
#include "baton/orchestrator/coordinator/states/state.h"

namespace baton {

class Measuring final : public StateBase {
 public:
  Measuring(RunState& run, Names devices);

  void take_change(const Change& change) override;
  void hear(Member& member, Message& message) override;
  void note_work(const Member& member) override;
  void note_upload(const Member& member) override { note_work(member); }
  void tick() override;
  void advance() override;
  bool needs(const std::string& device) const override { return awaited_.contains(device); }
  void check_invariants() const override;

 private:
  enum class Part : uint8_t { kernels, links };

  void ask_for_links();

  RunState& run_;
  Names devices_;
  /// Those of them whose links to each other are timed.
  Names paired_;
  Part part_ = Part::kernels;
  std::set<std::string> awaited_;
  /// When one of them last showed progress, on the awake clock.
  double moved_ms_;
};

}  // namespace baton
