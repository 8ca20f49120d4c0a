// The Prometheus endpoint. It serves /metrics on threads of its own.
#pragma once

#include <memory>
#include <optional>

#include "baton/orchestrator/telemetry/run_status.h"
#include "baton/protocol/address.h"

namespace baton {

class MetricsServer {
 public:
  /// Without an address it takes loopback port 9464, or any free port if that one is in use.
  MetricsServer(const std::optional<Address>& address, bool is_emulated);
  ~MetricsServer();

  const Address& address() const { return address_; }
  /// `status` has already taken the report.
  void record(const Report& report, const RunStatus& status);

 private:
  struct Instruments;

  Address address_;
  std::unique_ptr<Instruments> instruments_;
};

}  // namespace baton
