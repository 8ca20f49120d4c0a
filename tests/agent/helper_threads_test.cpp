// The threads that keep slow calls away from the one that sends heartbeats.
#include <future>

#include "baton/agent/host/sensor_watch.h"
#include "baton/agent/shell/line_printer.h"
#include "support/checks.h"
#include "support/waiting.h"

namespace baton::test {
namespace {

TEST(LinePrinter, TakesLinesWhileItsOutputIsBlockedAndWritesThemInOrder) {
  std::promise<void> unblock;
  const std::shared_future<void> unblocked = unblock.get_future();
  Names written;
  {
    LinePrinter printer([&](const std::string& line) {
      unblocked.wait();
      written.push_back(line);
    });
    for (const char* line : {"a", "b", "c"}) printer.print(line);
    unblock.set_value();
  }
  EXPECT_EQ(written, (Names{"a", "b", "c"}));
}

TEST(SensorWatch, GivesTheLastValuesWhileASensorHangs) {
  std::promise<void> unblock;
  const std::shared_future<void> unblocked = unblock.get_future();
  std::atomic<bool> is_reading = false;
  const auto read = [&] {
    is_reading = true;
    unblocked.wait();
    return Sensors{{"battery", 0.25}};
  };
  const SensorWatch watch({{"battery", 0.5}}, read, 1);
  wait_until([&] { return is_reading.load(); }, "a reading");
  EXPECT_EQ(watch.latest().at("battery"), 0.5);
  unblock.set_value();
  wait_until([&] { return watch.latest().at("battery") == 0.25; }, "the new value");
}

}  // namespace
}  // namespace baton::test
