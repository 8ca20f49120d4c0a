// The Mesh on ZeroMQ.
#pragma once

#include "baton/protocol/transport/link_mesh.h"
#include "baton/protocol/transport/sockets.h"

namespace baton {

class ZmqMesh final : public LinkMesh {
 public:
  /// Listens on loopback if the orchestrator is there, and otherwise on every interface.
  ZmqMesh(KeyPair keys, Address orchestrator, std::string orchestrator_key, bool listen, Spool spool = {},
          Distance distance = Distance::remote);
};

}  // namespace baton
