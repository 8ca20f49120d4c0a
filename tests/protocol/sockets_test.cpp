// Listeners and dialers under idle connections, tunnels and signals, all on loopback.
#include "baton/protocol/transport/sockets.h"

#include <arpa/inet.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>
#include <csignal>
#include <thread>
#include "baton/engine/platform/system.h"
#include "baton/protocol/metrics/http_server.h"
#include "baton/protocol/transport/connection_limit.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

/// A plain TCP socket on loopback.
class PlainSocket {
 public:
  PlainSocket() = default;
  ~PlainSocket() { close(descriptor_); }
  PlainSocket(const PlainSocket&) = delete;
  PlainSocket& operator=(const PlainSocket&) = delete;

  void connect_to(int port) {
    address_.sin_port = htons(port);
    ASSERT_EQ(connect(descriptor_, generic(), sizeof(address_)), 0);
  }

  int listen_on_free_port() {
    socklen_t length = sizeof(address_);
    EXPECT_EQ(bind(descriptor_, generic(), length), 0);
    listen(descriptor_, 16);
    getsockname(descriptor_, generic(), &length);
    return ntohs(address_.sin_port);
  }

  /// Returns whether a connection was waiting.
  bool accept_and_close() const { return has(POLLIN) && close(accept(descriptor_, nullptr, nullptr)) == 0; }
  bool is_closed_by_peer() const { return has(POLLRDHUP); }

 private:
  sockaddr* generic() { return reinterpret_cast<sockaddr*>(&address_); }
  bool has(short events) const {
    pollfd watched{.fd = descriptor_, .events = events};
    return poll(&watched, 1, 0) > 0;
  }

  int descriptor_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  sockaddr_in address_{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
};

class SoftDescriptorLimit {
 public:
  explicit SoftDescriptorLimit(rlim_t most) {
    getrlimit(RLIMIT_NOFILE, &before_);
    const rlimit lower{.rlim_cur = most, .rlim_max = before_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &lower);
  }
  ~SoftDescriptorLimit() { setrlimit(RLIMIT_NOFILE, &before_); }
  SoftDescriptorLimit(const SoftDescriptorLimit&) = delete;
  SoftDescriptorLimit& operator=(const SoftDescriptorLimit&) = delete;

 private:
  rlimit before_{};
};

class Sockets : public ::testing::Test {
 protected:
  void run_until(const std::function<bool()>& condition) {
    wait_until(
        [&] {
          network.wait({}, 2);
          return condition();
        },
        "the sockets");
  }

  void expect_a_message_to_cross(Dialer& dialer, Listener& listener) {
    dialer.send("word");
    run_until([&] { return listener.receive().has_value(); });
  }

  Network network{KeyPair::generate()};
  const std::string key = network.keys().public_key;
  const Address loopback{.host = "127.0.0.1"};
};

TEST_F(Sockets, IdleConnectionsAreClosedAndAgentsStayAndStillGetIn) {
  constexpr int kLimit = 512;
  const SoftDescriptorLimit limit(kLimit);
  Listener listener(network, loopback);
  Dialer early(network, listener.address(), key);
  expect_a_message_to_cross(early, listener);
  EXPECT_EQ(early.next_change(), Dialer::Change::connected);

  std::vector<PlainSocket> idle(150);
  for (PlainSocket& connection : idle) connection.connect_to(listener.address().port);
  run_until([&] {
    return std::ssize(idle) - std::ranges::count_if(idle, &PlainSocket::is_closed_by_peer) <=
           most_unproven_connections(kLimit);
  });

  Dialer late(network, listener.address(), key);
  expect_a_message_to_cross(late, listener);
  expect_a_message_to_cross(early, listener);
  EXPECT_EQ(early.next_change(), std::nullopt);
}

TEST_F(Sockets, ATunnelThatAcceptsAndClosesIsNoRejection) {
  PlainSocket tunnel;
  Dialer dialer(network, {.host = "127.0.0.1", .port = tunnel.listen_on_free_port()}, key);
  int closed = 0;
  run_until([&] {
    EXPECT_EQ(dialer.next_change(), std::nullopt);
    if (tunnel.accept_and_close()) ++closed;
    return closed == 12;
  });
}

TEST_F(Sockets, AListenerWithAnotherKeyIsARejection) {
  const Listener listener(network, loopback);
  Dialer dialer(network, listener.address(), KeyPair::generate().public_key);
  run_until([&] { return dialer.next_change() == Dialer::Change::rejected; });
}

TEST_F(Sockets, ANameWithBothKindsOfAddressReachesAnIpv4Listener) {
  Listener listener(network, loopback);
  Dialer dialer(network, {.host = "localhost", .port = listener.address().port}, key);
  expect_a_message_to_cross(dialer, listener);
}

TEST_F(Sockets, AStormOfSignalsLosesNoMessage) {
  Listener listener(network, loopback);
  Dialer dialer(network, listener.address(), key);
  expect_a_message_to_cross(dialer, listener);
  const auto before = std::signal(SIGUSR1, [](int) {});
  std::jthread storm([target = pthread_self()](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      pthread_kill(target, SIGUSR1);
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  });
  constexpr int kMessages = 20'000;
  int echoed = 0;
  for (int count = 0; count < kMessages; ++count) dialer.send("word");
  run_until([&] {
    for (int count = 0; count < kMessages; ++count) {
      if (const auto arrival = listener.receive()) {
        EXPECT_TRUE(listener.send(arrival->route, "echo"));
      }
      if (dialer.receive()) ++echoed;
    }
    return echoed == kMessages;
  });
  storm.request_stop();
  storm.join();
  std::signal(SIGUSR1, before);
}

TEST(MetricsServer, AnAddressThatCannotBeServedGivesTheTrueReason) {
  const HttpServer first(Address{.host = "127.0.0.1"}, {});
  EXPECT_THAT(error_of([&] { HttpServer(first.address(), {}); }), HasSubstr("the port is in use"));
  EXPECT_THAT(error_of([] { HttpServer(Address{.host = "::1"}, {}); }), ::testing::Not(HasSubstr("in use")));
}

TEST(Descriptors, ALimitThatIsTooLowIsNamedAtTheStart) {
  Workbench bench;
  const auto run = [&](const std::string& limit, const std::string& out) {
    const auto file =
        bench.write("e.yaml", kBranchingExperiment + "devices: {spare: {count: 14, threads: 1}}\n");
    ChildProcess process(
        {"/bin/sh", "-c", limit + R"(; exec "$@")", "sh", own_executable().replace_filename("baton"), "run",
         file, "--out", bench / out, "--metrics", "127.0.0.1:0"},
        bench / (out + ".log"));
    return bench.finish(process, out + ".log");
  };
  const auto hard = run("ulimit -n 64", "hard");
  EXPECT_EQ(hard.status, 2);
  EXPECT_THAT(hard.output, AllOf(HasSubstr("may have only 64"), HasSubstr("ulimit -n")));
  const auto soft = run("ulimit -S -n 64", "soft");
  EXPECT_EQ(soft.status, 0) << soft.output;
}

}  // namespace
}  // namespace baton::test
