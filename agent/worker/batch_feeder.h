// Takes the samples of each batch from an owner's data, and cuts them into the inputs of the stages.
#pragma once

#include "baton/engine/data/data_block.h"
#include "baton/engine/data/prefetcher.h"
#include "baton/engine/platform/system.h"
#include "baton/engine/samples/batches.h"
#include "baton/protocol/messages/messages.h"
#include "baton/protocol/privacy/secret.h"

namespace baton {

/// Lives for one plan, or on a worker for one client.
class BatchFeeder {
 public:
  /// `lanes` are by graph. The references must outlive the feeder.
  BatchFeeder(const DataBlock& data, const Feeding& feeding, const std::vector<std::vector<Lane>>& lanes,
              uint64_t shuffle_seed, const Secret& lot_secret = {});

  struct Batch {
    std::vector<TensorValue> tensors;
    /// By metric: how many items count for each loss term whose labels are here.
    std::map<std::string, double> counts;
  };
  /// For an order whose work is a RunBatch.
  Batch feed(const Order& order);
  /// Gathers the batch that is likely to be fed next, and gives its tensors. feed() then gives those very
  /// ones. It is for a GPU, beside which up to `threads` may load.
  std::vector<Tensor> gather_ahead(const Prefetcher::MakeTensor& make, int threads);

 private:
  /// The samples of one batch, and the parts of its fields that have been taken from them.
  struct Gathered {
    Prefetcher::Batch chosen;
    TensorMap loaded;
    /// By field, first sample and count.
    std::map<std::tuple<std::string, int64_t, int64_t>, Tensor> parts;

    const Tensor& part(const std::string& field, int64_t first, int64_t count);
  };
  /// What was fed last.
  struct Fed {
    Source source;
    int64_t number;
    size_t samples;
    std::vector<std::tuple<std::string, int64_t, int64_t>> parts;
  };

  Gathered gather(Source source, int64_t number, const Prefetcher::MakeTensor& make = {});
  Batch feed_lot(const Order& order);
  /// `other` gives the inputs that are no fields.
  std::vector<TensorValue> route(
      const Order& order, Gathered& gathered,
      const std::function<Tensor(const std::string&, const MicroBatch&)>& other) const;
  int64_t samples_of(Source source) const;
  void find_own_rows(Source source, Ints& places) const;
  Prefetcher::Batch choose_rows(Source source, int64_t number);

  const DataBlock& data_;
  const Feeding& feeding_;
  const std::vector<std::vector<Lane>>& lanes_;
  Secret lot_secret_;
  std::vector<BatchOrder> orders_;  ///< by source
  std::optional<Fed> fed_;
  std::optional<Gathered> ahead_;
  /// Beside an engine on the CPU, it has one thread.
  Prefetcher prefetcher_{kHasHelperThreads ? 1 : 0};
};

}  // namespace baton
