#include "tensors.h"

#include "boundary.h"

namespace baton::capi {

TensorType type_of(const baton_tensor& given) {
  const auto dtype = static_cast<unsigned>(given.dtype);
  if (dtype > BATON_BOOL || given.rank > kMaxRank)
    throw error(Code::value, "a tensor has the type {} and the rank {}, but they go up to {} and {}", dtype,
                given.rank, static_cast<int>(BATON_BOOL), kMaxRank);
  if (given.rank > 0) required(given.shape, "shape");
  TensorType type{static_cast<DType>(dtype), {given.shape, given.shape + given.rank}};
  element_count(type.shape);
  return type;
}

Tensor borrowed(const baton_tensor& given) {
  const TensorType type = type_of(given);
  if (type.elements() == 0) return Tensor(type);
  return Tensor::wrap(type, const_cast<void*>(required(given.data, "data")));
}

baton_tensor view_of(const Tensor& tensor) {
  return {static_cast<baton_dtype>(tensor.dtype()), tensor.shape().size(), tensor.shape().data(),
          tensor.data()};
}

baton_tensors in_order(const TensorMap& tensors, const Names& names) {
  baton_tensors ordered;
  for (const std::string& name : names) {
    const auto found = tensors.find(name);
    if (found == tensors.end()) continue;
    const Tensor& value = found->second;
    BATON_CHECK(!is_narrow(value.dtype()));
    ordered.entries.emplace_back(name, value.moved_to(nullptr));
  }
  return ordered;
}

}  // namespace baton::capi

const char* baton_tensors_name(const baton_tensors* tensors, size_t index) {
  return tensors != nullptr && index < tensors->entries.size() ? tensors->entries[index].first.c_str()
                                                               : nullptr;
}

baton_status baton_tensors_get(const baton_tensors* tensors, size_t index, baton_tensor* tensor) {
  using namespace baton;
  return capi::guarded([&] {
    const auto& entries = capi::required(tensors, "tensors")->entries;
    if (index >= entries.size())
      throw error(Code::usage, "the index is {}, but there are only {}", index, entries.size());
    *capi::required(tensor, "tensor") = capi::view_of(entries[index].second);
  });
}

baton_status baton_tensors_add(baton_tensors* tensors, const char* name, const baton_tensor* tensor) {
  using namespace baton;
  return capi::guarded([&] {
    capi::required(tensors, "tensors")
        ->entries.emplace_back(capi::required(name, "name"),
                               capi::borrowed(*capi::required(tensor, "tensor")).clone());
  });
}

void baton_tensors_close(baton_tensors* tensors) { delete tensors; }
