// The commands as a user meets them: output, exit statuses, the run folder and the metrics.
#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include "baton/engine/runtime/backend.h"
#include "baton/protocol/transport/sockets.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

using ::testing::ContainsRegex;

const std::string kSplit = kBranchingExperiment + "devices: {a: , b: , c: , d: }\n" + kFourStages;

std::string http_get(int port, const std::string& path) {
  const int descriptor = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  std::string response;
  const std::string request = "GET " + path + " HTTP/1.0\r\n\r\n";
  if (connect(descriptor, reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0 &&
      write(descriptor, request.data(), request.size()) > 0) {
    std::array<char, 4096> buffer{};
    for (ssize_t count = 0; (count = read(descriptor, buffer.data(), buffer.size())) > 0;)
      response.append(buffer.data(), count);
  }
  close(descriptor);
  return response;
}

TEST(Run, FillsItsFolderAndItsExperimentRunsAgain) {
  Workbench bench;
  const TensorMap weights = bench.train(kSplit, "run");
  EXPECT_THAT(bench.read("run.log"), AllOf(ContainsRegex("loss [0-9.]+ +[0-9,]+ samples/s +[0-9:]+ left"),
                                           HasSubstr("net: test accuracy"), HasSubstr("Results are in")));
  const Json summary = bench.summary("run");
  EXPECT_EQ(summary["status"], "finished");
  EXPECT_EQ(summary["steps"], 9);
  EXPECT_GT(summary["samples_per_s"], 0);
  for (const char* key : {"planned_bytes", "peak_rss_bytes", "sent_bytes"})
    EXPECT_GT(summary["devices"]["c"][key], 0) << key;

  std::string order;
  for (const Json& line : bench.lines("run/metrics.jsonl"))
    order += line.contains("test") ? "T" : line["step"].dump();
  EXPECT_EQ(order, "123T456T789T");
  EXPECT_EQ(bench.events("run", "joined").size(), 4U);
  EXPECT_EQ(bench.events("run", "planned").size(), 1U);
  EXPECT_EQ(bench.lines("run/events.jsonl").back()["event"], "finished");
  EXPECT_EQ(std::filesystem::status(bench / "run/join-token").permissions(), std::filesystem::perms(0600));

  EXPECT_EQ(
      bench
          .baton({"run", bench / "run/experiment.yaml", "--out", bench / "again", "--metrics", "127.0.0.1:0"})
          .status,
      0);
  EXPECT_TRUE(same_bits(bench.weights("again"), weights));
}

TEST(Run, RefusesAFolderThatHoldsARunAndLeavesItAlone) {
  Workbench bench;
  const TensorMap weights = bench.train(kBranchingExperiment, "run");
  const auto result = bench.run(kBranchingExperiment, "run", {"--set", "seed=9"});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.output, HasSubstr("already holds a run"));
  EXPECT_TRUE(same_bits(bench.weights("run"), weights));
}

TEST(Run, BadInputExitsWithTwoAndLeavesNoFolder) {
  Workbench bench;
  Network network(KeyPair::generate());
  const Listener occupant(network, {"127.0.0.1"});
  const std::string taken = occupant.address().text();
  const std::vector<Names> cases = {
      {"--listen", taken, "error[address]: cannot listen on " + taken},
      {"--metrics", taken, "error[address]: cannot serve metrics on " + taken},
      {"--listen", "nowhere", "'nowhere' is not an address"},
      {"--set", "train.epochs=three", "'three' is not a number"},
      {"--set", "seed", "no KEY=VALUE"},
      {"--colour", "red", "error[usage]"},
  };
  for (const Names& entry : cases) {
    const auto result = bench.run(kBranchingExperiment, "run", {entry[0], entry[1]});
    EXPECT_EQ(result.status, 2) << entry[1];
    EXPECT_THAT(result.output, HasSubstr(entry[2]));
    EXPECT_FALSE(std::filesystem::exists(bench / "run"));
  }
  EXPECT_THAT(bench.baton({"chek"}).output, HasSubstr("did you mean 'check'?"));
  EXPECT_THAT(bench.baton({"sweep", "x"}).output, HasSubstr("--vary is required"));
}

TEST(Run, AStageThatPassesItsMemoryLimitIsRefusedBeforeTraining) {
  Workbench bench;
  const auto result = bench.run(kSplit, "run", {"--set", "devices.c.memory=20KiB"});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.output, AllOf(HasSubstr("device 'c'"), HasSubstr("limited to 20.0 KiB")));
}

TEST(Run, MixedBackEndsAreReportedAsNotExact) {
  Workbench bench;
  const TensorMap mixed = bench.train(kSplit, "run", {"--set", "devices.a.backend=eigen"});
  EXPECT_EQ(bench.summary("run")["exact"], false);
  EXPECT_THAT(bench.summary("run")["inexact_because"], HasSubstr("different back ends"));
  EXPECT_TRUE(is_close(mixed.at("scores.weight"),
                       bench.train(kBranchingExperiment, "unsplit").at("scores.weight"), 1e-3));
}

TEST(Run, ServesStepLossThroughputAndBytesToPrometheus) {
  Workbench bench;
  bench.start_run(kSplit, "run", {"--set", "train.epochs=100000"});
  bench.wait_for_step("run", 5);
  const std::string url = bench.events("run", "serving").at(0)["detail"];
  const int port = std::stoi(url.substr(url.rfind(':') + 1));
  const auto counts_bytes = ContainsRegex("baton_sent_bytes_total\\{device=\"b\"\\} [1-9]");
  wait_until([&] { return ::testing::Value(http_get(port, "/metrics"), counts_bytes); },
             "bytes in the metrics");
  EXPECT_THAT(http_get(port, "/metrics"),
              AllOf(ContainsRegex("\nbaton_step [1-9]"), ContainsRegex("\nbaton_loss [0-9]"),
                    ContainsRegex("\nbaton_samples_per_second [1-9]")));
}

TEST(Check, ShowsLayersCutsAndLinks) {
  Workbench bench;
  const auto result = bench.baton({"check", bench.write("e.yaml", kSplit)});
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.output, HasSubstr("981 parameters"));
  // 16 samples of 8 x 8 x 8 floats, forward and back.
  EXPECT_THAT(result.output, ContainsRegex("stem +conv +\\[6, 8, 8, 8\\] +152 +[0-9.]+% +64.0 KiB"));
  EXPECT_THAT(result.output,
              AllOf(ContainsRegex("'a' sends[^:]*:\n(  [^\n]*\n)*  d +training +activation"),
                    ContainsRegex("'d' sends[^:]*:\n(  [^\n]*\n)*  a +training +external error"),
                    ContainsRegex("d +training +field label")));
}

}  // namespace
}  // namespace baton::test
