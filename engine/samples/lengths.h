// Rows of tokens that end in padding. A batch is cut to one of a few lengths, its bucket, so that little
// padding is computed and there are still few graphs.
#pragma once

#include "baton/engine/samples/dataset.h"

namespace baton {

/// Buckets are multiples of this, and an owner tells its rows' lengths no more exactly.
inline constexpr int64_t kLengthStep = 16;
/// Under this name a step reports the tokens that it has read.
inline constexpr const char* kTokensMetric = "/tokens";

/// Each rounded up to a multiple of kLengthStep, or else to the `width` of the rows.
Ints rounded_lengths(Ints lengths, int64_t width);
/// At most so many of the lengths, the longest first. They are those that waste the least on batches of rows
/// that are drawn at random.
Ints choose_buckets(const Ints& lengths, int64_t batch_size, int64_t most_buckets);

/// A field's values for these rows of `data`, without their last columns. Those must be padding.
Tensor cut_to_length(const Tensor& values, int64_t length, const Dataset& data,
                     std::span<const int64_t> rows);
/// From the labels of a row of `chat` data: the tokens before its last answer.
int64_t prompt_length(std::span<const int64_t> labels);

/// Without padding, where the data set knows of that. 0 unless its input is rows of tokens.
int64_t count_tokens(const Dataset& data, std::span<const int64_t> rows);

}  // namespace baton
