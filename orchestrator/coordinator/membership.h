// The agents that are in a run: who may join, who still shows signs of life, and which links between them
// have broken. It lasts for the whole run, and knows nothing of plans.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "baton/orchestrator/coordinator/outbox.h"
#include "baton/protocol/transport/address.h"

namespace baton {

struct Member {
  std::string key;
  /// That of the token with which it has joined.
  std::string secret;
  /// Tells this connection from the agent's earlier ones.
  uint64_t session = 0;
  /// Where other agents can dial it.
  Address address;
  /// The lower of its own limit and the experiment's.
  int64_t memory_bytes = 0;
  /// As in its Hello.
  int64_t disk_bytes = 0;
  DeviceReport report;
  Heartbeat heartbeat;
  /// On the awake clock: when it last sent anything, and when its engine was last idle or got something done.
  double heard_ms = 0;
  double worked_ms = 0;

  const std::string& name() const { return report.device; }
  bool is_leaving() const { return heartbeat.leaving; }
};

/// The key with which each device first joined, by its name.
using Bindings = std::map<std::string, std::string>;

/// Changes are queued and handed to the current state one by one. So a state may drop a member without being
/// called back in the middle of its own work.
struct Change {
  enum class Kind : uint8_t {
    joined,
    /// It is an applicant now, and waits to be let in.
    applied,
    /// It wants to hand its stages over.
    leaving,
    /// Its speed is known now, so the planner may use it.
    measured,
    /// It is no member any more.
    gone,
  };
  Kind kind = Kind::joined;
  std::string device;
  /// Of one that is gone.
  std::string why;
};

class Membership {
 public:
  /// The outbox must outlive it.
  Membership(const Outline& outline, std::string secret, Bindings bindings, Outbox& outbox);

  /// Admits the agent, or refuses it with the reason.
  void greet(const AgentMessage& delivery, const Hello& hello);
  /// Loses the agents whose tokens are revoked.
  void take(Invitations invitations);
  /// From now on the agents of these devices are only applicants when they join, until let_in(). They get
  /// heartbeats and messages, but are no members. Those that are here become applicants too, unless they are
  /// `trusted`.
  void screen(const Names& devices, const Names& trusted);
  void let_in(const std::string& device);
  const std::map<std::string, Member>& applicants() const { return applicants_; }
  /// Lets another key take the name.
  void release(const std::string& device) { bindings_.erase(device); }
  bool has_ever_joined(const std::string& device) const { return bindings_.contains(device); }
  /// Empty if there is none.
  std::string bound_key(const std::string& device) const {
    return has_ever_joined(device) ? bindings_.at(device) : "";
  }
  /// Returns false if the answer is to another request than a Bind.
  bool take_binding(const work::Answer& answer);
  /// From now on the run has only these devices. The other agents are sent away.
  void keep_only(const std::vector<Device>& devices);

  /// Notes that an agent which Baton started has ended.
  void take_exit(const AgentExit& exit);
  /// How the device's agent ended, unless one has joined since. Null otherwise.
  const AgentExit* exit_of(const std::string& device) const;
  /// The device's agent is being started again.
  void forget_exit(const std::string& device) { exits_.erase(device); }

  bool is_listed(const std::string& name) const { return devices_.contains(name); }
  const Device& device(const std::string& name) const { return devices_.at(name); }
  const std::map<std::string, Member>& members() const { return members_; }
  bool has(const std::string& device) const { return members_.contains(device); }
  /// A member or an applicant. Null if there is none.
  Member* find_by_key(const std::string& key);
  /// Those of `devices` that are no members.
  Names missing(Names devices) const;

  /// Sending to a device that is not here does nothing.
  void send(const std::string& device, Message message);
  /// Sends the agent its last words, and makes it a stranger, without an event in the log.
  void dismiss(const std::string& device, Message last_words);
  /// The same for one that has failed, and for one that has handed over, each with its event.
  void lose(const std::string& device, const std::string& why, Message last_words = Reconnect{});
  void let_leave(const std::string& device, const std::string& why);
  /// Loses a client whose link to a living server broke. The break counts towards relaying that pair.
  void lose_with_link(const std::string& client, const std::string& server);
  /// Those events name the last step that was done.
  void set_step(int64_t step) { step_ = step; }

  /// Returns whether the heartbeat shows that the agent has worked or received since its last.
  bool take_heartbeat(Member& member, const Heartbeat& heartbeat);
  /// Loses the members that are silent or stuck, and sends the others a heartbeat if one is due. Returns
  /// whether it was.
  bool tick();

  void announce(Change change) { changes_.push_back(std::move(change)); }
  bool has_changes() const { return !changes_.empty(); }
  Change next_change();

  void note_broken_link(const std::string& a, const std::string& b) { ++link_losses_[std::minmax(a, b)]; }
  /// Whether their direct link has broken so often that they should use the relay.
  bool is_relayed(const std::string& a, const std::string& b) const;

  void check_invariants() const;

  /// What the heartbeats tell browsers, beside the step.
  struct Shown {
    /// By device.
    std::map<std::string, std::string> layers;
    int64_t steps = 0;
    std::optional<double> loss;
  };
  Shown& shown() { return shown_; }

 private:
  std::optional<Standing> standing_of(const std::string& name) const;
  std::optional<Failure> objection(const std::string& key, const Hello& hello) const;
  std::optional<std::string> objection_to_token(const std::string& name, const std::string& secret) const;
  /// A member or an applicant. Null if it is neither.
  Member* find(const std::string& device);
  void lose_if_dead(const Member& member);

  Outbox& outbox_;
  std::map<std::string, Device> devices_;
  /// Its progress timeout doubles each time that an engine is taken for stuck.
  Recovery recovery_;
  std::string secret_;
  Shown shown_;
  Bindings bindings_;
  /// The devices whose bindings are on their way to the disk.
  std::map<work::Id, std::string> unwritten_bindings_;
  Invitations invitations_;
  std::set<std::string> screened_;
  std::map<std::string, Member> members_;
  std::map<std::string, Member> applicants_;
  std::map<std::string, std::string> names_by_key_;
  std::map<std::string, AgentExit> exits_;
  std::deque<Change> changes_;
  /// By the two names, the lower first.
  std::map<std::pair<std::string, std::string>, int> link_losses_;
  double next_heartbeat_ms_ = 0;
  int64_t step_ = 0;
};

}  // namespace baton
