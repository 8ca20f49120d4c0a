// Products and convolutions through oneDNN. The library runs single-threaded inside our own pool, on tiles of
// whole samples chosen from the shapes, so its results do not depend on the number of threads.
#include <dnnl.hpp>

#if DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP
// Declared here because the header belongs to one compiler, and the runtime that oneDNN loads may be
// another's.
extern "C" void omp_set_num_threads(int threads);
#endif

#include "baton/engine/backends/cpu/convolution.h"
#include "baton/engine/backends/cpu/cpu_backend.h"
#include "baton/engine/backends/cpu/tiling.h"
#include "baton/engine/primitives/window.h"

namespace baton::cpu {
namespace {

using dnnl::memory;

/// Must precede any other call into the library on a thread.
const dnnl::engine& single_threaded_engine() {
#if DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP
  omp_set_num_threads(1);
#endif
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

void onednn_gemm(const Gemm& gemm) {
  single_threaded_engine();
  const dnnl_status_t status =
      dnnl_sgemm(gemm.a.transposed ? 'T' : 'N', gemm.b.transposed ? 'T' : 'N', gemm.rows, gemm.columns,
                 gemm.depth, 1, gemm.a.data, gemm.a.stride, gemm.b.data, gemm.b.stride,
                 gemm.accumulate ? 1 : 0, gemm.out, gemm.out_stride);
  BATON_CHECK(status == dnnl_success);
}

/// A primitive with memory objects for each thread, so that running it only swaps pointers.
class Runner {
 public:
  using Arguments = std::vector<std::pair<int, memory::desc>>;

  Runner(const dnnl::primitive_desc_base& description, Arguments arguments, int threads)
      : primitive_(description.get()) {
    const dnnl::engine& engine = single_threaded_engine();
    arguments.emplace_back(DNNL_ARG_SCRATCHPAD, description.scratchpad_desc());
    scratchpad_floats_ = floats_in(arguments.back().second);
    for (int thread = 0; thread < threads; ++thread) {
      PerThread& state = threads_.emplace_back(PerThread{dnnl::stream(engine)});
      for (const auto& [kind, layout] : arguments) {
        state.arguments.push_back({kind, state.memories.emplace_back(layout, engine, nullptr).get()});
      }
    }
  }

  static int64_t floats_in(const memory::desc& layout) {
    return static_cast<int64_t>(aligned(layout.get_size()) / sizeof(float));
  }
  int64_t scratch_floats() const { return scratchpad_floats_ * std::ssize(threads_); }

  /// Pointers past the primitive's own arguments are ignored.
  void run(int thread, std::initializer_list<const float*> pointers, float* scratch) const {
    single_threaded_engine();
    const PerThread& state = threads_[thread];
    for (size_t i = 0; i + 1 < state.memories.size(); ++i) {
      state.memories[i].set_data_handle(const_cast<float*>(pointers.begin()[i]));
    }
    if (scratchpad_floats_ > 0)
      state.memories.back().set_data_handle(scratch + (thread * scratchpad_floats_));
    const dnnl_status_t status =
        dnnl_primitive_execute(primitive_.get(), state.stream.get(), static_cast<int>(state.arguments.size()),
                               state.arguments.data());
    BATON_CHECK(status == dnnl_success);
  }

 private:
  struct PerThread {
    dnnl::stream stream;
    std::vector<memory> memories;
    std::vector<dnnl_exec_arg_t> arguments;
  };

  dnnl::primitive primitive_;
  int64_t scratchpad_floats_ = 0;
  std::vector<PerThread> threads_;
};

dnnl::primitive_attr own_scratchpad() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

Runner reorder(const memory::desc& from, const memory::desc& to) {
  const dnnl::engine& engine = single_threaded_engine();
  return {dnnl::reorder::primitive_desc(engine, from, engine, to, own_scratchpad()),
          {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}},
          1};
}

/// Version 3 dropped the operation descriptor that version 2 builds first.
template <typename Operation, typename... Hint, typename... Arguments>
Operation::primitive_desc describe(const std::tuple<Hint...>& hint, const Arguments&... arguments) {
  const dnnl::engine& engine = single_threaded_engine();
  return std::apply(
      [&](const Hint&... forward) {
#if DNNL_VERSION_MAJOR >= 3
        return typename Operation::primitive_desc(engine, arguments..., forward..., own_scratchpad());
#else
        return typename Operation::primitive_desc(typename Operation::desc(arguments...), own_scratchpad(),
                                                  engine, forward...);
#endif
      },
      hint);
}

class LibraryConvolution {
 public:
  LibraryConvolution(const Shape& input, const Shape& weights, const Attributes& attributes, Machine machine)
      : window_(input, attributes), pool_(machine.pool), dilations_(window_.dilations) {
    for (int64_t& dilation : dilations_) --dilation;  // oneDNN counts the gaps
    const int64_t tile_samples = choose_tile(weights);
    tiles_ = window_.samples / tile_samples;
    input_ = channels_last(tile_samples, window_.channels, window_.input);
    output_ = channels_last(tile_samples, weights[0], window_.output);
    input_floats_ = tile_samples * window_.channels * window_.input_positions();
    output_floats_ = tile_samples * weights[0] * window_.output_positions();

    Shape grouped = weights;
    if (const int64_t groups = attributes.integer("groups"); groups > 1) {
      grouped[0] /= groups;
      grouped.insert(grouped.begin(), groups);
    }
    stored_weights_ = {grouped, memory::data_type::f32, strides_of(grouped)};
    any_weights_ = {grouped, memory::data_type::f32, memory::format_tag::any};
    bias_ = {{weights[0]}, memory::data_type::f32, memory::format_tag::x};
  }

  Kernel forward(bool has_bias) const {
    const auto description = describe_forward(has_bias);
    Runner::Arguments arguments = {
        {DNNL_ARG_SRC, input_}, {DNNL_ARG_WEIGHTS, description.weights_desc()}, {DNNL_ARG_DST, output_}};
    if (has_bias) arguments.emplace_back(DNNL_ARG_BIAS, bias_);
    return with_packed_weights(description, arguments, input_floats_, output_floats_);
  }

  Kernel input_gradient() const {
    const auto description = describe_backward<dnnl::convolution_backward_data>();
    return with_packed_weights(description,
                               {{DNNL_ARG_DIFF_DST, output_},
                                {DNNL_ARG_WEIGHTS, description.weights_desc()},
                                {DNNL_ARG_DIFF_SRC, input_}},
                               output_floats_, input_floats_);
  }

  Kernel weight_gradient() const {
    const auto description = describe_backward<dnnl::convolution_backward_weights>();
    const memory::desc layout = description.diff_weights_desc();
    const Runner runner(
        description, {{DNNL_ARG_DIFF_DST, output_}, {DNNL_ARG_SRC, input_}, {DNNL_ARG_DIFF_WEIGHTS, layout}},
        pool_->threads());
    const Runner unpack = reorder(layout, stored_weights_);
    const int64_t packed_floats = Runner::floats_in(layout);
    const OrderedSum sum(*pool_, tiles_, static_cast<int64_t>(layout.get_size() / sizeof(float)));
    const auto run = [=, output_floats = output_floats_,
                      input_floats = input_floats_](const KernelCall& call) {
      float* packed = call.scratch_floats();
      float* scratchpad = packed + packed_floats + sum.scratch_floats();
      sum.run(packed, packed + packed_floats, [&](int64_t tile, int thread, float* part) {
        runner.run(thread, {call.in(0) + (tile * output_floats), call.in(1) + (tile * input_floats), part},
                   scratchpad);
      });
      unpack.run(0, {packed, call.out()}, scratchpad);
    };
    return {run, float_bytes(packed_floats + sum.scratch_floats() +
                             std::max(runner.scratch_floats(), unpack.scratch_floats()))};
  }

 private:
  static memory::desc channels_last(int64_t samples, int64_t channels, Shape dimensions) {
    static constexpr std::array kTags = {memory::format_tag::nwc, memory::format_tag::nhwc,
                                         memory::format_tag::ndhwc};
    const auto tag = kTags.at(dimensions.size() - 1);
    dimensions.insert(dimensions.begin(), {samples, channels});
    return {dimensions, memory::data_type::f32, tag};
  }

  /// Enough output positions to repay a pass over the weights. A divisor of the batch, so one primitive
  /// serves all.
  int64_t choose_tile(const Shape& weights) const {
    constexpr int64_t kTilePositions = 1024;
    constexpr int64_t kTileOperations = 1 << 20;
    const int64_t positions = std::max(kTilePositions, kTileOperations / element_count(weights));
    int64_t samples = std::min(window_.samples, ceil_div(positions, window_.output_positions()));
    while (window_.samples % samples != 0) --samples;
    return samples;
  }

  dnnl::convolution_forward::primitive_desc describe_forward(bool has_bias) const {
    return describe<dnnl::convolution_forward>(std::tuple{}, dnnl::prop_kind::forward_training,
                                               dnnl::algorithm::convolution_direct, input_, any_weights_,
                                               has_bias ? bias_ : memory::desc(), output_, window_.strides,
                                               dilations_, window_.pads_begin, window_.pads_end);
  }

  template <typename Operation>
  Operation::primitive_desc describe_backward() const {
    return describe<Operation>(std::tuple{describe_forward(false)}, dnnl::algorithm::convolution_direct,
                               input_, any_weights_, output_, window_.strides, dilations_, window_.pads_begin,
                               window_.pads_end);
  }

  /// Arguments are the tile that is read, the weights, the tile that is written, and perhaps a bias.
  Kernel with_packed_weights(const dnnl::primitive_desc_base& description, const Runner::Arguments& arguments,
                             int64_t read_floats, int64_t written_floats) const {
    const Runner runner(description, arguments, pool_->threads());
    const Runner pack = reorder(stored_weights_, arguments[1].second);
    const int64_t packed_floats = Runner::floats_in(arguments[1].second);
    const auto run = [=, pool = pool_, tiles = tiles_](const KernelCall& call) {
      float* packed = call.scratch_floats();
      const float* bias = call.inputs.size() == 3 ? call.in(2) : nullptr;
      pack.run(0, {call.in(1), packed}, packed + packed_floats);
      pool->for_each(tiles, [&](int64_t tile, int thread) {
        runner.run(thread,
                   {call.in(0) + (tile * read_floats), packed, call.out() + (tile * written_floats), bias},
                   packed + packed_floats);
      });
    };
    return {run, float_bytes(packed_floats + std::max(runner.scratch_floats(), pack.scratch_floats()))};
  }

  Window window_;
  ThreadPool* pool_;
  Ints dilations_;
  int64_t tiles_ = 0;
  int64_t input_floats_ = 0;
  int64_t output_floats_ = 0;
  memory::desc input_, output_, stored_weights_, any_weights_, bias_;
};

Kernel convolution(const KernelRequest& request, Machine machine) {
  if (auto kernel = special_convolution(Convolution(request), machine)) return *std::move(kernel);
  const bool forward = request.primitive == "Conv";
  const bool to_input = request.primitive == "ConvInputGrad";
  const Shape& weights = (forward || to_input ? request.inputs[1] : request.outputs[0]).shape;
  const Shape& input = to_input ? request.outputs[0].shape : request.inputs[forward ? 0 : 1].shape;
  try {
    const LibraryConvolution plan(input, weights, request.attributes, machine);
    if (forward) return plan.forward(request.inputs.size() == 3);
    return to_input ? plan.input_gradient() : plan.weight_gradient();
  } catch (const dnnl::error&) {
    // oneDNN declines some shapes. That depends on the node alone, so every placement falls back alike.
    return direct_convolution(Convolution(request), machine);
  }
}

}  // namespace

std::unique_ptr<Backend> make_onednn_backend(int threads) {
  const auto forget = [] {
    const int capacity = dnnl::get_primitive_cache_capacity();
    dnnl::set_primitive_cache_capacity(0);
    dnnl::set_primitive_cache_capacity(capacity);
  };
  return make_cpu_backend(
      {"onednn",
       onednn_gemm,
       {{"Conv", convolution}, {"ConvInputGrad", convolution}, {"ConvWeightGrad", convolution}},
       forget},
      threads);
}

}  // namespace baton::cpu
