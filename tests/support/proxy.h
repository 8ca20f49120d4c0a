// A TCP proxy on loopback, whose connections a test can slow down or silently cut.
#pragma once

#include <atomic>
#include <thread>
#include "baton/protocol/transport/address.h"

namespace baton::test {

class Proxy {
 public:
  /// Each connection sends towards `port` at no more than `upstream_bytes_per_s`.
  /// All connections close for both sides whenever one has carried `lifetime_bytes` in one direction.
  explicit Proxy(int port, double upstream_bytes_per_s = 1e12, int64_t lifetime_bytes = INT64_MAX);
  ~Proxy();
  Proxy(const Proxy&) = delete;
  Proxy& operator=(const Proxy&) = delete;

  Address address() const { return {"127.0.0.1", port_}; }
  /// The connections so far, from the `first`, stay open but carry nothing more. Later ones work.
  void swallow(size_t first = 0) { swallow_from_ = static_cast<int>(first); }
  /// The connections so far close for the side that dialled. The other side is told nothing.
  void hang_up() { hang_up_ = true; }

 private:
  void serve(int target_port, double upstream_bytes_per_s, int64_t lifetime_bytes);

  int listener_;
  int port_ = 0;
  std::atomic<int> swallow_from_ = -1;
  std::atomic<bool> hang_up_ = false;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace baton::test
