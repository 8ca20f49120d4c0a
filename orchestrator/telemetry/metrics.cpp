#include "baton/orchestrator/telemetry/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/gauge.h>
#include <prometheus/registry.h>

#include <thread>

#include "baton/engine/base/overloaded.h"

namespace baton {
namespace {

constexpr int kUsualPort = 9464;

/// Agents report totals, which start again from 0 when an agent does.
void follow(prometheus::Counter& counter, int64_t& last, int64_t total) {
  counter.Increment(static_cast<double>(total >= last ? total - last : total));
  last = total;
}

}  // namespace

struct MetricsServer::Instruments {
  using Gauges = prometheus::Family<prometheus::Gauge>;
  using Counters = prometheus::Family<prometheus::Counter>;

  Gauges& gauges(const char* name, const char* help) const {
    return prometheus::BuildGauge().Name(name).Help(help).Register(*registry);
  }
  Counters& counters(const char* name, const char* help) const {
    return prometheus::BuildCounter().Name(name).Help(help).Register(*registry);
  }

  std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();
  prometheus::Gauge& step = gauges("baton_step", "The last training step that is done.").Add({});
  prometheus::Gauge& epoch = gauges("baton_epoch", "The epoch of that step, from 1.").Add({});
  prometheus::Gauge& throughput =
      gauges("baton_samples_per_second", "Training throughput over the last 50 steps.").Add({});
  prometheus::Counter& samples = counters("baton_samples_total", "Samples trained on.").Add({});
  // These have no value until there is one to give.
  Gauges& loss = gauges("baton_loss", "The training loss of the last step.");
  Gauges& terms = gauges("baton_loss_term", "Each term of that loss, without its weight.");
  Gauges& test_loss = gauges("baton_test_loss", "The loss in the last evaluation.");
  Gauges& accuracy = gauges("baton_test_accuracy_ratio", "The accuracy in the last evaluation.");
  Counters& sent = counters("baton_sent_bytes_total", "Bytes that a device has sent.");
  Counters& received = counters("baton_received_bytes_total", "Bytes that a device has received.");
  prometheus::Counter& recoveries =
      counters("baton_recoveries_total", "Times that the run went back to a checkpoint and caught up.")
          .Add({});
  prometheus::Gauge& checkpoint =
      gauges("baton_checkpoint_step",
             "The step of the newest checkpoint that this start of the run has saved.")
          .Add({});
  prometheus::Gauge& emulated =
      gauges("baton_emulated", "Whether some devices or links are emulated, so that times are not real.")
          .Add({});
  Gauges& up = gauges("baton_device_up", "Whether a device's agent is in the run.");
  std::map<std::string, Usage> totals;
  std::unique_ptr<prometheus::Exposer> exposer;
};

MetricsServer::MetricsServer(const std::optional<Address>& address, bool is_emulated)
    : address_(address ? address->resolved() : Address{"127.0.0.1", kUsualPort}),
      instruments_(std::make_unique<Instruments>()) {
  instruments_->emulated.Set(is_emulated ? 1 : 0);
  while (!instruments_->exposer) {
    try {
      instruments_->exposer = std::make_unique<prometheus::Exposer>(address_.text(), 1);
    } catch (const std::exception&) {
      if (!address && std::exchange(address_.port, 0) != 0) continue;
      throw error(Code::address,
                  "cannot serve metrics on {}: the port is in use, or the address is not this machine's",
                  address_.text())
          .hint("choose another --metrics address, or port 0 for any free port");
    }
  }
  instruments_->exposer->RegisterCollectable(instruments_->registry);
  address_.port = instruments_->exposer->GetListeningPorts().at(0);
}

// The web server notices a request to stop only every two seconds, which the program's exit must not wait
// for.
MetricsServer::~MetricsServer() {
  std::thread([instruments = std::move(instruments_)] {}).detach();
}

void MetricsServer::record(const Report& report, const RunStatus& status) {
  Instruments& all = *instruments_;
  std::visit(
      Overloaded{
          [&](const StepReport& step) {
            if (step.samples > 0) all.loss.Add({}).Set(step.loss);
            for (const auto& [name, value] : step.terms) all.terms.Add({{"term", name}}).Set(value);
            all.throughput.Set(status.recent_samples_per_s());
            all.samples.Increment(static_cast<double>(step.samples));
            all.epoch.Set(static_cast<double>(step.epoch));
            all.step.Set(static_cast<double>(step.step));
          },
          [&](const EvaluationReport& result) {
            for (const auto& [name, scores] : result.models) {
              if (result.source != kTest) break;
              all.test_loss.Add({{"model", name}}).Set(scores.loss);
              if (scores.accuracy) all.accuracy.Add({{"model", name}}).Set(*scores.accuracy);
            }
          },
          [&](const DeviceReport& device) {
            // The report of one that has just joined has no totals yet.
            if (device.usage.sent_bytes == 0) return;
            Usage& last = all.totals[device.device];
            follow(all.sent.Add({{"device", device.device}}), last.sent_bytes, device.usage.sent_bytes);
            follow(all.received.Add({{"device", device.device}}), last.received_bytes,
                   device.usage.received_bytes);
          },
          [&](const RunEvent& event) {
            if (event.event == "recovered") all.recoveries.Increment();
            if (event.event == "checkpoint") all.checkpoint.Set(static_cast<double>(event.step.value_or(0)));
            if (!event.device.empty())
              all.up.Add({{"device", event.device}}).Set(status.present.contains(event.device) ? 1 : 0);
          },
          [](const auto&) {},
      },
      report);
}

}  // namespace baton
