// What jobs/ has, for a library that is built without the orchestrator.
#ifndef BATON_WITH_ORCHESTRATOR

#include "boundary.h"

namespace {

baton_status refused() {
  return baton::capi::guarded([] {
    throw baton::error(baton::Code::unsupported, "this library has no orchestrator")
        .hint("build it with -DBATON_ENGINE_ONLY=OFF -DBATON_ORCHESTRATOR=ON");
  });
}

}  // namespace

baton_status baton_job_open(const char* /*command*/, const char* /*options*/, baton_job** job) {
  if (job != nullptr) *job = nullptr;
  return refused();
}
baton_status baton_job_supply(baton_job* /*job*/, const baton_samples* /*samples*/) { return refused(); }
baton_status baton_job_give(baton_job* /*job*/, const char* /*name*/, const baton_tensor* /*input*/) {
  return refused();
}
baton_status baton_job_aggregate(baton_job* /*job*/, baton_rule /*rule*/, void* /*context*/) {
  return refused();
}
baton_status baton_job_start(baton_job* /*job*/) { return refused(); }
baton_status baton_job_next(baton_job* /*job*/, int /*timeout_ms*/, const char** /*message*/) {
  return refused();
}
void baton_job_stop(baton_job* /*job*/) {}
baton_status baton_job_wait(baton_job* /*job*/, const char** /*result*/, baton_tensors** /*tensors*/) {
  return refused();
}
void baton_job_close(baton_job* /*job*/) {}

#endif
