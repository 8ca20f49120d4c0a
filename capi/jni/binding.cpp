// The native methods of baton.Native. Text crosses as bytes, because JNI's own strings are not plain UTF-8.
#include <jni.h>
#include <algorithm>
#include <cstring>
#include <string>
#include <vector>
#include "baton.h"

namespace {

std::string text_of(JNIEnv* env, jobject bytes) {
  std::string text(env->GetArrayLength(static_cast<jbyteArray>(bytes)), '\0');
  env->GetByteArrayRegion(static_cast<jbyteArray>(bytes), 0, static_cast<jsize>(text.size()),
                          reinterpret_cast<jbyte*>(text.data()));
  return text;
}

jbyteArray bytes_of(JNIEnv* env, const void* data, size_t size) {
  jbyteArray bytes = env->NewByteArray(static_cast<jsize>(std::min<size_t>(size, INT32_MAX)));
  if (bytes != nullptr)
    env->SetByteArrayRegion(bytes, 0, env->GetArrayLength(bytes), static_cast<const jbyte*>(data));
  return bytes;
}

/// Leaves a BatonException pending if it is a failure.
bool succeeds(JNIEnv* env, baton_status status) {
  if (status == BATON_OK) return true;
  jclass kind = env->FindClass("baton/BatonException");
  jbyteArray message =
      kind == nullptr ? nullptr : bytes_of(env, baton_last_error(), std::strlen(baton_last_error()));
  jobject failure = message == nullptr
                        ? nullptr
                        : env->NewObject(kind, env->GetMethodID(kind, "<init>", "(I[B)V"), status, message);
  if (failure != nullptr) env->Throw(static_cast<jthrowable>(failure));
  return false;
}

/// The C API's view of baton.Tensor objects.
struct Tensors {
  Tensors(JNIEnv* env, jobjectArray objects) : shapes(env->GetArrayLength(objects)) {
    for (std::vector<int64_t>& shape : shapes) {
      jobject object = env->GetObjectArrayElement(objects, static_cast<jsize>(views.size()));
      jclass kind = env->GetObjectClass(object);
      auto* sizes =
          static_cast<jlongArray>(env->GetObjectField(object, env->GetFieldID(kind, "shape", "[J")));
      jobject buffer = env->GetObjectField(object, env->GetFieldID(kind, "data", "Ljava/nio/ByteBuffer;"));
      shape.resize(env->GetArrayLength(sizes));
      env->GetLongArrayRegion(sizes, 0, static_cast<jsize>(shape.size()),
                              reinterpret_cast<jlong*>(shape.data()));
      views.push_back({static_cast<baton_dtype>(env->GetIntField(object, env->GetFieldID(kind, "type", "I"))),
                       shape.size(), shape.data(), env->GetDirectBufferAddress(buffer)});
      for (jobject local : std::initializer_list<jobject>{object, kind, sizes, buffer})
        env->DeleteLocalRef(local);
    }
  }

  std::vector<std::vector<int64_t>> shapes;
  std::vector<baton_tensor> views;
};

jobject object_of(JNIEnv* env, const baton_tensor& tensor) {
  size_t size = tensor.dtype == BATON_FLOAT32 ? 4 : (tensor.dtype == BATON_INT64 ? 8 : 1);
  for (size_t axis = 0; axis < tensor.rank; ++axis) size *= tensor.shape[axis];
  jbyteArray bytes = bytes_of(env, tensor.data, size);
  jlongArray shape = bytes == nullptr ? nullptr : env->NewLongArray(static_cast<jsize>(tensor.rank));
  if (shape == nullptr) return nullptr;
  env->SetLongArrayRegion(shape, 0, static_cast<jsize>(tensor.rank),
                          reinterpret_cast<const jlong*>(tensor.shape));
  jclass kind = env->FindClass("baton/Tensor");
  return env->NewObject(kind, env->GetMethodID(kind, "<init>", "(I[J[B)V"), tensor.dtype, shape, bytes);
}

// NOLINTBEGIN(performance-no-int-to-ptr): Java holds the pointers as numbers.
baton_model* model_at(jlong handle) { return reinterpret_cast<baton_model*>(handle); }
baton_agent* agent_at(jlong handle) { return reinterpret_cast<baton_agent*>(handle); }
// NOLINTEND(performance-no-int-to-ptr)

}  // namespace

#define BATON_NATIVE(result, name, ...)                                                      \
  extern "C" JNIEXPORT result JNICALL Java_baton_Native_##name([[maybe_unused]] JNIEnv* env, \
                                                               jclass /*unused*/, __VA_ARGS__)

BATON_NATIVE(jlong, open, jbyteArray description) {
  baton_model* model = nullptr;
  succeeds(env, baton_model_open(text_of(env, description).c_str(), &model));
  return reinterpret_cast<jlong>(model);
}

BATON_NATIVE(void, close, jlong model) { baton_model_close(model_at(model)); }

BATON_NATIVE(void, forward, jlong model, jobjectArray inputs, jboolean trains) {
  const Tensors given(env, inputs);
  succeeds(env, (trains != 0 ? baton_model_forward : baton_model_infer)(model_at(model), given.views.data(),
                                                                        given.views.size()));
}

BATON_NATIVE(void, backward, jlong model, jobjectArray errors) {
  const Tensors given(env, errors);
  succeeds(env, baton_model_backward(model_at(model), given.views.data(), given.views.size()));
}

// The last tensor is the target.
BATON_NATIVE(jdouble, train, jlong model, jobjectArray tensors) {
  const Tensors given(env, tensors);
  double loss = 0;
  succeeds(env, baton_model_train(model_at(model), given.views.data(), given.views.size() - 1,
                                  &given.views.back(), &loss));
  return loss;
}

BATON_NATIVE(jobject, result, jlong model, jint index, jboolean is_gradient) {
  baton_tensor tensor{};
  const auto fetch = is_gradient != 0 ? baton_model_input_gradient : baton_model_output;
  return succeeds(env, fetch(model_at(model), index, &tensor)) ? object_of(env, tensor) : nullptr;
}

BATON_NATIVE(void, update, jlong model) { succeeds(env, baton_model_update(model_at(model))); }
BATON_NATIVE(void, setRate, jlong model, jdouble rate) {
  succeeds(env, baton_model_set_rate(model_at(model), rate));
}

BATON_NATIVE(void, save, jlong model, jbyteArray path) {
  succeeds(env, baton_model_save(model_at(model), text_of(env, path).c_str()));
}

BATON_NATIVE(void, restore, jlong model, jbyteArray path) {
  succeeds(env, baton_model_restore(model_at(model), text_of(env, path).c_str()));
}

BATON_NATIVE(jint, share, jlong model) {
  int descriptor = -1;
  succeeds(env, baton_model_share(model_at(model), &descriptor));
  return descriptor;
}

BATON_NATIVE(void, attach, jlong model, jint descriptor) {
  succeeds(env, baton_model_attach(model_at(model), descriptor));
}

// Each flag ends with a zero byte.
BATON_NATIVE(jlong, startAgent, jbyteArray flags) {
  const std::string text = text_of(env, flags);
  std::vector<const char*> words;
  for (size_t at = 0; at < text.size(); at += std::strlen(&text[at]) + 1) words.push_back(&text[at]);
  baton_agent* agent = nullptr;
  succeeds(env, baton_agent_start(words.data(), words.size(), &agent));
  return reinterpret_cast<jlong>(agent);
}

BATON_NATIVE(void, stopAgent, jlong agent) { baton_agent_stop(agent_at(agent)); }
BATON_NATIVE(void, setSensors, jlong agent, jdouble battery, jboolean is_plugged, jdouble celsius) {
  for (const auto& [name, value] :
       {std::pair{"battery", battery}, {"plugged", is_plugged}, {"temperature", celsius}}) {
    if (!succeeds(env, baton_agent_set_sensor(agent_at(agent), name, value))) return;
  }
}
BATON_NATIVE(void, awaitAgent, jlong agent) { succeeds(env, baton_agent_wait(agent_at(agent))); }
BATON_NATIVE(void, closeAgent, jlong agent) { baton_agent_close(agent_at(agent)); }
