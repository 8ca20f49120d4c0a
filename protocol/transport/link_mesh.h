// The Mesh, as a Link to each party over any Carrier.
//
// Every agent dials every peer that listens, and a connection made by either serves both ways. Until there is
// one, frames go sealed through the orchestrator, so no time is spent waiting to learn whether a peer can be
// reached.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "baton/protocol/transport/channel.h"
#include "baton/protocol/transport/link.h"
#include "baton/protocol/transport/shaper.h"
#include "baton/protocol/transport/transport.h"

namespace baton {

class LinkMesh : public Mesh {
 public:
  /// The weights that arrive go to the spool. The distance is that of the orchestrator.
  explicit LinkMesh(std::unique_ptr<Carrier> carrier, Spool spool = {}, Distance distance = Distance::remote);

  int port() const override { return listener_ == nullptr ? 0 : listener_->address().port; }
  Usage usage() const override;

  void open_bulk() override;
  void redial() override;
  void connect(const std::vector<Peer>& peers, uint64_t run) override;
  void connect_peer(const Peer& peer, uint64_t run) override;
  void emulate(const Emulation& uplink) override { uplink_.emulation = uplink; }
  void send(const Party& to, const Envelope& envelope) override;
  std::vector<MeshEvent> poll(const std::vector<int>& descriptors, double timeout_ms) override;

 private:
  /// The link to the orchestrator.
  struct Uplink {
    Distance distance = Distance::remote;
    std::unique_ptr<Channel> control;
    /// For chunks and relayed frames. Null until the agent is admitted.
    std::unique_ptr<Channel> bulk;
    Link link;
    Emulation emulation;
    /// Failed handshakes in a row.
    int rejections = 0;

    Channel& bulk_or_control() const { return bulk ? *bulk : *control; }
  };
  /// The link to another agent.
  struct Neighbour {
    Peer peer;
    /// Marks the frames of this link. Those of an earlier link to the same peer have another.
    uint64_t stream = 0;
    Seal seal;
    Link link;
    /// Null if the peer cannot be dialled.
    std::unique_ptr<Channel> dialer;
    bool is_dialled = false;
  };
  /// A connection that another agent has made to our listener.
  struct Inbound {
    std::string route;
    uint64_t stream = 0;
  };

  void poll_orchestrator(Channel& dialer);
  void poll_neighbour(Neighbour& neighbour);
  void poll_listener();
  /// An incoming frame is decoded, perhaps held back by the shaper, and then accepted by its link.
  void decode(const Party& from, std::string bytes);
  void accept(const Party& from, Frame frame);
  /// An outgoing frame is taken from its link, perhaps held back by the shaper, and then emitted.
  void flush(const Party& to);
  void emit(const Party& to, Frame frame);
  void emit_to_neighbour(Neighbour& neighbour, Frame frame);
  void report_broken(const Party& party);
  Link& link_to(const Party& party);
  /// Null if no peer has that key.
  const Neighbour* find_by_key(const std::string& key) const;

  std::unique_ptr<Carrier> carrier_;
  Spool spool_;
  /// The carrier's. May be null.
  Reception* listener_;
  Uplink uplink_;
  std::map<std::string, Neighbour> neighbours_;  ///< by name
  /// By key. A peer may dial before our own plan has named it.
  std::map<std::string, Inbound> inbound_;
  Shaper shaper_;
  std::vector<MeshEvent> events_;
  Usage usage_;
};

}  // namespace baton
