// The metrics that an agent serves by itself, under the names that the orchestrator gives them.
#pragma once

#include <mutex>
#include "baton/protocol/messages/messages.h"
#include "baton/protocol/metrics/device_meter.h"
#include "baton/protocol/metrics/http_server.h"

namespace baton {

class OwnMetrics {
 public:
  OwnMetrics(const Address& address, std::string device, int64_t limit_bytes);

  const Address& address() const { return server_.address(); }
  /// Learns from what the agent sends.
  void note(const Message& message);
  void update(const Usage& usage, bool is_in_a_run);
  /// The totals of the next usage begin at zero.
  void start_again();

 private:
  std::string text();

  std::string device_;
  std::mutex mutex_;
  DeviceMeter meter_;
  bool is_in_a_run_ = false;
  HttpServer server_;
};

}  // namespace baton
