// Baton's own operators, of which pretrained language models are made. ONNX's cannot say that the samples in
// a row are packed, or that keys and values wait in a cache.
//
// Their optional `positions` [batch, steps] count each token's place in its own sample. Without them a row is
// one sample.
#include <cmath>

#include "baton/engine/base/checksum.h"
#include "baton/engine/base/elementary.h"
#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

using Call = const OperatorCall&;

Value positions_of(Call call, size_t input) {
  const Shape shape = {call[0].dim(0), call[0].dim(1)};
  if (!call.has(input))
    return ops::reshape(ops::integers(call.builder, ops::count_to(shape[1])), {1, shape[1]});
  if (call[input].type() != TensorType{DType::i64, shape})
    throw error(Code::shape, "the positions are {}, for tokens of {}", to_string(call[input].type()),
                to_string(shape));
  return call[input];
}

/// tokens, positions -> the positions.
Value positions(Call call) { return positions_of(call, 1); }

/// The cosines or the sines for so many positions, as [positions, 1, size]. All blocks share one table.
Value rotary_table(Call call, int64_t length, double (*function)(double)) {
  const auto& frequencies = call.attributes.get<std::vector<float>>("frequencies");
  const float magnitude = call.attributes.real("magnitude", 1);
  const std::string key = fmt::format("rotary {} {} {} {}", length, function(0), magnitude,
                                      Checksum().add(std::as_bytes(std::span(frequencies))).text());
  return call.builder.shared_constant(key, [&] {
    const int64_t half = std::ssize(frequencies);
    Tensor table({DType::f32, {length, 1, 2 * half}});
    float* row = table.values<float>().data();
    for (int64_t position = 0; position < length; ++position, row += 2 * half) {
      // The angle is rounded to float32, as in transformers.
      for (int64_t i = 0; i < half; ++i)
        row[i] = row[half + i] =
            static_cast<float>(function(static_cast<float>(position) * frequencies[i])) * magnitude;
    }
    return table;
  });
}

Values with_rotary_positions(Call call, int64_t length) {
  if (!call.attributes.has("frequencies")) return {call[0], call[1]};
  if (2 * std::ssize(call.attributes.get<std::vector<float>>("frequencies")) != call[0].dim(3))
    throw error(Code::shape, "the rotary frequencies do not fit heads of size {}", call[0].dim(3));
  const auto table = [&](double (*function)(double)) {
    const Value all = rotary_table(call, length, function);
    return call.has(3) ? ops::gather(all, positions_of(call, 3), 0) : all;
  };
  const Value cosines = table(elementary::cos);
  const Value sines = table(elementary::sin);
  const Value query = call.builder.add("Rotary", {call[0], cosines, sines})[0];
  return {query, call.builder.add("Rotary", {call[1], cosines, sines})[0]};
}

/// Each sample has caches of its own.
Value attend_through_cache(Call call, int64_t length, int64_t window) {
  const Values turned = with_rotary_positions(call, length);
  const TensorType type{DType::f32, {length, call[1].dim(2), call[1].dim(3)}};
  const Value all_places = ops::expand(positions_of(call, 3), {call[0].dim(0), call[0].dim(1)});
  Values samples;
  for (int64_t sample = 0; sample < call[0].dim(0); ++sample) {
    const auto steps_of = [&](const Value& x) {
      return ops::reshape(ops::narrow(x, 0, sample, 1), {x.shape().begin() + 1, x.shape().end()});
    };
    const std::string stem = fmt::format("{}/{}", call.outputs[0], sample);
    const Value keys = call.builder.state(stem + "/keys", type, Role::cache);
    const Value values = call.builder.state(stem + "/values", type, Role::cache);
    Value places = steps_of(all_places);
    places = call.builder.add("WriteCache", {keys, steps_of(turned[1]), places})[0];
    places = call.builder.add("WriteCache", {values, steps_of(call[2]), places})[0];
    samples.push_back(call.builder.add("CachedAttention", {steps_of(turned[0]), keys, values, places},
                                       {{"scale", call.attributes.real("scale")}, {"window", window}})[0]);
  }
  return ops::concat(samples, 0);
}

Value attend_within_rows(Call call, int64_t window) {
  const int64_t steps = call[0].dim(1);
  Values inputs = with_rotary_positions(call, steps);
  inputs.push_back(call[2]);
  if (call.has(3) || window < steps) {
    const Value places = ops::integers(call.builder, ops::count_to(steps));
    const Value own = positions_of(call, 3);
    const Value reach = ops::map("Min", {own + 1, ops::scalar(own, static_cast<double>(window))});
    inputs.push_back(ops::less(ops::reshape(places - reach, {own.dim(0), 1, steps, 1}), places));
  }
  Attributes attributes{
      {"scale", call.attributes.real("scale")}, {"causal", int64_t{1}}, {"fill", -INFINITY}};
  if (const float dropout = call.attributes.real("dropout", 0); call.training && dropout > 0) {
    attributes.set("probability", dropout);
    attributes.set("name", call.outputs[0]);
  }
  return call.builder.add("Attention", inputs, attributes)[0];
}

/// query [batch, steps, heads, size], key and value [batch, steps, shared heads, size], positions ->
/// [batch, steps, heads * size]. A token sees the last `window` of its sample. With `frequencies`, queries
/// and keys get rotary positions. With a `cache` of some length, it sees the tokens of earlier calls too.
Value causal_attention(Call call) {
  const Shape& query = call[0].shape();
  const Shape& key = call[1].shape();
  const bool are_floats = call[0].dtype() == DType::f32 && call[1].dtype() == DType::f32;
  if (!are_floats || query.size() != 4 || key.size() != 4 || call[0].elements() == 0 ||
      call[1].elements() == 0 || call[1].type() != call[2].type() || query[2] % key[2] != 0 ||
      key != Shape{query[0], query[1], key[2], query[3]})
    throw error(Code::shape, "queries of {} do not fit keys of {}", to_string(query), to_string(key));
  const int64_t cache = call.attributes.integer("cache", 0);
  const int64_t length = cache > 0 ? cache : query[1];
  const int64_t window = std::clamp<int64_t>(call.attributes.integer("window", length), 1, length);
  return ops::reshape(
      cache > 0 ? attend_through_cache(call, cache, window) : attend_within_rows(call, window),
      {query[0], query[1], query[2] * query[3]});
}

/// gate, x -> silu(gate) * x.
Value swiglu(Call call) { return ops::map("SwiGlu", {call[0], call[1]}); }

}  // namespace

std::vector<Operator> decoder_operators() {
  return {{kCausalAttention, single<causal_attention>},
          {kPositions, single<positions>},
          {kSwiGlu, single<swiglu>}};
}

}  // namespace baton
