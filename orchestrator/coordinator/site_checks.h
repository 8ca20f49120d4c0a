// A client with data on another machine is asked what that is like each time that it joins. If it is as the
// run knows it, the client is let in. Otherwise the site is new or has refreshed its data, and the experiment
// must be read again before it can take part.
#pragma once

#include "baton/orchestrator/coordinator/membership.h"

namespace baton {

class SiteChecks {
 public:
  /// The references must outlive it.
  SiteChecks(const Experiment& experiment, Membership& membership, Outbox& outbox)
      : experiment_(experiment), membership_(membership), outbox_(outbox) {}

  /// The devices to screen.
  Names sites() const;
  /// For a device that has just become an applicant.
  void ask(const std::string& site);
  void hear(const std::string& site, Message& message);
  void note_work(const std::string& site);
  void tick();

  /// Whether it is here, and its answer will come without a person's help.
  bool is_answering(const std::string& site) const;
  /// An applicant whose data the run does not know, with its description. Null if there is none.
  const Descriptions::value_type* next_news() const;

 private:
  const OwnedBlock& block_of(const std::string& site) const;
  void take(const std::string& site, Description description);

  const Experiment& experiment_;
  Membership& membership_;
  Outbox& outbox_;
  /// The applicants that have not answered, each with the time on the awake clock at which it was asked or
  /// last seen working. This and the next may still name some that have gone.
  std::map<std::string, double> unanswered_;
  Descriptions news_;
};

}  // namespace baton
