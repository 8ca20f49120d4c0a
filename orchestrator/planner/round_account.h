// Adds what crosses the links in a segment with clients to an account.
#pragma once

#include "baton/orchestrator/planner/segment_account.h"

namespace baton {

void add_rounds(const RunSchedule& schedule, const Segment& segment, SegmentAccount& account);

}  // namespace baton
