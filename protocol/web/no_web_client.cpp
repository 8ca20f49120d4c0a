// In place of this folder's other sources, in builds whose Cap'n Proto has no HTTP.
#include "baton/protocol/web/web_client.h"

namespace baton {

std::unique_ptr<Carrier> make_web_carrier(KeyPair /*keys*/, const WebAddress& /*address*/,
                                          std::string /*orchestrator_key*/,
                                          std::function<void(const std::string&)> /*tell*/) {
  throw error(Code::unsupported, "this build of the agent has no WebSockets")
      .hint("dial the run's own port, or let the device join in its browser");
}

}  // namespace baton
