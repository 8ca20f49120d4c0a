// Plays the transcripts in tests/scenarios, and compares what the coordinator does with what they show.
// tests/scenarios/README.md has the commands. BATON_REWRITE=1 writes the new output into the files instead.
#include <cstdlib>
#include <sstream>

#include "baton/engine/formats/file.h"
#include "simulation/world.h"

namespace baton::test {
namespace {

constexpr double kLongestWaitMs = 60'000;

class Player {
 public:
  /// Returns the transcript with the output that its commands give now.
  std::string play(const std::string& transcript) {
    std::istringstream lines(transcript);
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with("  ")) continue;
      text_ += line + "\n";
      if (line.empty() || line.starts_with('#')) continue;
      const size_t space = std::min(line.find(' '), line.size());
      obey(line.substr(0, space), line.substr(std::min(space + 1, line.size())));
    }
    return text_;
  }

 private:
  World& world() {
    if (world_) return *world_;
    scenario_.emplace(overrides_);
    world_.emplace(*scenario_, WorldOptions{.is_steady = true});
    world_->timeline.listener = [this](const std::string& line) {
      if (!is_skipping_) text_ += "  " + line + "\n";
      if (line.starts_with(awaited_)) has_come_ = true;
    };
    world_->start_clock();
    return *world_;
  }

  void run_until(const std::string& start_of_line) {
    Timeline& timeline = world().timeline;
    awaited_ = start_of_line;
    has_come_ = false;
    const double deadline_ms = timeline.now_ms() + kLongestWaitMs;
    while (!has_come_ && timeline.now_ms() < deadline_ms) timeline.step();
    EXPECT_TRUE(has_come_) << "no line began with: " << start_of_line;
  }

  void run_for(double duration_ms) {
    Timeline& timeline = world().timeline;
    const double end_ms = timeline.now_ms() + duration_ms;
    while (timeline.now_ms() < end_ms) timeline.step();
  }

  void obey_for_device(const std::string& command, const std::string& device) {
    SimulatedAgent& agent = world().agent(device);
    if (command == "join") {
      agent.start();
    } else if (command == "kill") {
      agent.end(false);
    } else if (command == "vanish") {
      agent.end(true);
    } else if (command == "crash") {
      agent.end(true);
      world().orchestrator.tell(
          AgentExit{.device = device, .how = "ran out of memory", .cause = AgentExit::Cause::signal});
    } else if (command == "unlaunchable") {
      agent.end(true);
      world().orchestrator.tell(AgentExit{.device = device,
                                          .how = "could not be started: no memory is left",
                                          .cause = AgentExit::Cause::launch,
                                          .failure = error(Code::limit, "no memory is left")});
    } else if (command == "signal") {
      agent.tell(AgentLogic::Interrupted{});
    } else if (command == "freeze") {
      agent.freeze(1000);
    } else if (command == "slow") {
      agent.slow_down(8);
    } else if (command == "spoil") {
      agent.spoil_next_upload();
    } else {
      FAIL() << "unknown command: " << command;
    }
  }

  void obey(const std::string& command, const std::string& rest) {
    std::istringstream words(rest);
    if (command == "set") {
      overrides_.push_back(rest);
    } else if (command == "start") {
      world().orchestrator.start();
    } else if (command == "interrupt") {
      world().orchestrator.tell(event::Interrupted{});
    } else if (command == "until" || command == "skip") {
      is_skipping_ = command == "skip";
      run_until(rest);
      is_skipping_ = false;
    } else if (command == "wait") {
      run_for(std::stod(rest));
    } else if (command == "hold") {
      world().orchestrator.held.insert(rest);
    } else if (command == "fail") {
      world().orchestrator.failing.insert(rest);
    } else if (command == "allow") {
      world().orchestrator.held.erase(rest);
      world().orchestrator.failing.erase(rest);
    } else if (std::string device, peer; command == "break" && words >> device >> peer) {
      world().agent(device).break_link(peer);
    } else {
      while (words >> device) obey_for_device(command, device);
    }
  }

  Names overrides_;
  std::optional<Scenario> scenario_;
  std::optional<World> world_;
  std::string text_;
  std::string awaited_;
  bool has_come_ = false;
  bool is_skipping_ = false;
};

Names transcript_names() {
  Names names;
  for (const auto& entry : std::filesystem::directory_iterator(source_path("tests/scenarios"))) {
    if (entry.path().extension() == ".txt") names.push_back(entry.path().stem());
  }
  std::ranges::sort(names);
  return names;
}

class Transcripts : public ::testing::TestWithParam<std::string> {};

TEST_P(Transcripts, ShowWhatTheCoordinatorDoes) {
  const std::filesystem::path file = source_path("tests/scenarios/" + GetParam() + ".txt");
  const std::string shown = read_text_file(file, 1 << 20);
  const std::string played = Player().play(shown);
  if (std::getenv("BATON_REWRITE") != nullptr) write_text_file(file, played);
  EXPECT_EQ(played, shown);
}

INSTANTIATE_TEST_SUITE_P(Coordinator, Transcripts, ::testing::ValuesIn(transcript_names()),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace baton::test
