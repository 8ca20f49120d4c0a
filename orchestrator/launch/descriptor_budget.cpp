#include "baton/orchestrator/launch/descriptor_budget.h"

#include "baton/engine/platform/descriptors.h"
#include "baton/protocol/metrics/http_server.h"
#include "baton/protocol/transport/connection_limit.h"
#include "baton/protocol/transport/shared_ring.h"

namespace baton {
namespace {

/// The standard streams, logs, locks, doorbells, listeners, and ZeroMQ's own.
constexpr int64_t kAlwaysOpen = 24;
/// For checkpoints, results, data files and the start of an agent.
constexpr int64_t kReserve = 8;

int64_t needed_under(int64_t limit, const Experiment& experiment) {
  int64_t needed = kAlwaysOpen + kReserve + HttpServer::kMostConnections + most_unproven_connections(limit);
  for (const Device& device : experiment.devices) {
    // An agent has a connection for orders and one for bulk. One behind ssh or srun also has a pipe.
    const bool has_pipe = !device.is_local() && !device.joins();
    needed += has_pipe ? 3 : 2;
  }
  return needed + (2 * std::min<int64_t>(std::ssize(experiment.devices), SharedRing::kMostEachWay));
}

}  // namespace

void check_descriptor_limit(const Experiment& experiment) {
  const int64_t limit = descriptor_limit();
  // A higher limit also lets more idle connections in.
  int64_t enough = limit;
  while (needed_under(enough, experiment) > enough) enough = needed_under(enough, experiment);
  if (enough == limit) return;
  throw error(Code::limit,
              "a run with {} device(s) needs up to {} open files, but this process may have only {}",
              experiment.devices.size(), enough, limit)
      .hint(fmt::format("raise the limit, as with 'ulimit -n {}', or LimitNOFILE in a systemd unit", enough));
}

}  // namespace baton
