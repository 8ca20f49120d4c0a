/* Baton's C API: models that train and infer on this device, an agent in a thread, and the orchestrator's
 * commands. docs/library.md is its manual.
 *
 * No call exits, throws, or installs a signal handler. One thread at a time may use an object. Text is UTF-8.
 */
#ifndef BATON_H
#define BATON_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(readability-identifier-naming): these are C's names. */

/* The errors are those of docs/commands.md. */
typedef enum baton_status {
  BATON_OK,
  BATON_ERROR_USAGE,
  BATON_ERROR_FILE,
  BATON_ERROR_SYNTAX,
  BATON_ERROR_KEY,
  BATON_ERROR_VALUE,
  BATON_ERROR_SHAPE,
  BATON_ERROR_DATA,
  BATON_ERROR_UNSUPPORTED,
  BATON_ERROR_PLACEMENT,
  BATON_ERROR_LIMIT,
  BATON_ERROR_ADDRESS,
  BATON_ERROR_TOKEN,
  BATON_ERROR_PROTOCOL,
  BATON_ERROR_LOST,
  BATON_ERROR_DIVERGED,
  BATON_ERROR_WRITE,
  BATON_ERROR_INTERNAL
} baton_status;

typedef enum baton_dtype { BATON_FLOAT32, BATON_INT64, BATON_UINT8, BATON_BOOL } baton_dtype;

/* Row-major, with the batch first. A call copies the tensors that it is given. Those that it gives stay valid
 * until the next call that runs or closes their model, which may take them as its arguments. */
typedef struct baton_tensor {
  baton_dtype dtype;
  size_t rank;
  const int64_t* shape;
  const void* data;
} baton_tensor;

typedef struct baton_model baton_model;
typedef struct baton_agent baton_agent;
typedef struct baton_job baton_job;
/* Named tensors that are the caller's until it closes them. It may write to their data. */
typedef struct baton_tensors baton_tensors;

typedef enum baton_model_part {
  BATON_OUTPUTS,         /* of the last call that ran the model */
  BATON_INPUT_GRADIENTS, /* of the last backward pass */
  BATON_GRADIENTS,       /* those of the parameters, between backward and update */
  BATON_WEIGHTS
} baton_model_part;

/* Samples that the program makes as a run needs them. */
typedef struct baton_samples {
  /* What the experiment calls them, as in train: {supplied: NAME}. */
  const char* name;
  int64_t count;
  size_t fields;
  const char* const* field_names;
  /* For one sample, so without the batch's axis. Their data is not read. */
  const baton_tensor* field_types;
  /* Fills values[i] with field i of those `count` samples, one after another, and returns 0. Anything else
   * fails the run. Whatever is random about a sample must follow from its seed. Several threads may call it
   * at once. */
  int (*load)(void* context, size_t count, const int64_t* samples, const uint64_t* seeds,
              void* const* values);
  void* context;
} baton_samples;

/* One client's weights after its turn. */
typedef struct baton_upload {
  const char* client;
  int64_t samples;
  /* With `buffer`: the rounds that have ended since it got its weights. Its change is already made smaller
   * for that. */
  int64_t staleness;
  const baton_tensors* weights;
} baton_upload;

/* One round, as a program's own rule sees it. All is valid only during the call, and the rule must not write
 * into any tensor. */
typedef struct baton_round {
  /* Those with which the round began, and what the rule has kept from earlier rounds. */
  const baton_tensors* weights;
  const baton_tensors* state;
  const baton_upload* uploads;
  size_t upload_count;
  /* Empty at first. The rule sets every weight, and all of its state. */
  baton_tensors* new_weights;
  baton_tensors* new_state;
} baton_round;

/* Returns 0. Anything else fails the run. */
typedef int (*baton_rule)(void* context, const baton_round* round);

/* NOLINTEND(readability-identifier-naming) */

const char* baton_version(void);
/* The message of this thread's last failed call. */
const char* baton_last_error(void);

/* NULL past the last. */
const char* baton_tensors_name(const baton_tensors* tensors, size_t index);
baton_status baton_tensors_get(const baton_tensors* tensors, size_t index, baton_tensor* tensor);
/* Adds a copy. */
baton_status baton_tensors_add(baton_tensors* tensors, const char* name, const baton_tensor* tensor);
/* Takes NULL too. */
void baton_tensors_close(baton_tensors* tensors);

/* `description` is JSON, such as {"onnx": "net.onnx", "optimizer": {"type": "sgd", "lr": 0.1}}. */
baton_status baton_model_open(const char* description, baton_model** model);
/* Takes NULL too. */
void baton_model_close(baton_model* model);

/* The names of the inputs and the outputs, in the order in which the other calls have them. NULL past the
 * last. */
const char* baton_model_input_name(const baton_model* model, size_t index);
const char* baton_model_output_name(const baton_model* model, size_t index);

/* Runs the model in evaluation mode, at any batch size. */
baton_status baton_model_infer(baton_model* model, const baton_tensor* inputs, size_t count);
/* An output of the last call that ran the model. */
baton_status baton_model_output(const baton_model* model, size_t index, baton_tensor* output);
/* One step: forward, the loss of the first output against `target`, backward and update. `loss` may be NULL.
 */
baton_status baton_model_train(baton_model* model, const baton_tensor* inputs, size_t count,
                               const baton_tensor* target, double* loss);

/* The same step in parts, for a model that is one stage of a larger one. backward takes the gradient of each
 * float output. update changes nothing and fails if a gradient is not finite. */
baton_status baton_model_forward(baton_model* model, const baton_tensor* inputs, size_t count);
baton_status baton_model_backward(baton_model* model, const baton_tensor* external_errors, size_t count);
baton_status baton_model_input_gradient(const baton_model* model, size_t index, baton_tensor* gradient);
baton_status baton_model_update(baton_model* model);
baton_status baton_model_set_rate(baton_model* model, double rate);
/* Tensors that outlive the model's next call. Outputs and the inputs' gradients are not copied for this. */
baton_status baton_model_take(const baton_model* model, baton_model_part part, baton_tensors** tensors);

/* A safetensors file with the weights, the optimizer's state and the step. Saving is atomic. */
baton_status baton_model_save(const baton_model* model, const char* path);
baton_status baton_model_restore(baton_model* model, const char* path);

/* Moves the weights to a file in memory, where training goes on. The descriptor is the model's, and closes on
 * exec. */
baton_status baton_model_share(baton_model* model, int* descriptor);
/* In another process, on a model of the same description: infers from those weights from now on. It sees each
 * update whole. The caller keeps the descriptor. */
baton_status baton_model_attach(baton_model* model, int descriptor);

/* Starts an agent in a thread, with the flags of baton-agent. It reports on standard error. */
baton_status baton_agent_start(const char* const* flags, size_t count, baton_agent** agent);
/* Asks it to hand its stages over and end. A call while it does so ends it at once. Any thread may call this.
 */
void baton_agent_stop(baton_agent* agent);
/* Gives "battery" (0 to 1), "plugged" (0 or 1) or "temperature" (degrees Celsius), in place of what the
 * system says. Any thread may call this. */
baton_status baton_agent_set_sensor(baton_agent* agent, const char* name, double value);
/* Waits for its end. BATON_OK if the run finished or the agent was stopped. */
baton_status baton_agent_wait(baton_agent* agent);
/* Stops it, waits, and frees it. Takes NULL too. */
void baton_agent_close(baton_agent* agent);

/* A job is one command of the orchestrator, in a thread of its own: "run", "eval", "predict", "generate",
 * "export", "weights" or "checkpoint". `options` is JSON, such as {"file": "cnn.yaml", "out": "runs/first"}.
 */
baton_status baton_job_open(const char* command, const char* options, baton_job** job);
/* Before the start: samples for "run" or "eval", which stay in use until the job has ended. */
baton_status baton_job_supply(baton_job* job, const baton_samples* samples);
/* Before the start: an input for "predict". It is not copied, and must stay until the job has ended. */
baton_status baton_job_give(baton_job* job, const char* name, const baton_tensor* input);
/* Before the start: the rule for a "run" with clients: {aggregate: supplied}. A thread of the job calls it.
 */
baton_status baton_job_aggregate(baton_job* job, baton_rule rule, void* context);
baton_status baton_job_start(baton_job* job);
/* The next message as JSON, valid until the next call; or NULL if none has come in that time. After the
 * last one it gives {"event":"ended"}, again and again. */
baton_status baton_job_next(baton_job* job, int timeout_ms, const char** message);
/* A run saves a checkpoint and ends. A second call does not wait for that. Any thread may call this. */
void baton_job_stop(baton_job* job);
/* Waits for its end, and drops the messages that were not read. BATON_OK if it has done its work or was
 * stopped. `result` gets JSON that is valid until the job is closed, and `tensors` what it gives of those.
 * Either may be NULL. */
baton_status baton_job_wait(baton_job* job, const char** result, baton_tensors** tensors);
/* Stops it, waits, and frees it. No agent that it has started is left. Takes NULL too. */
void baton_job_close(baton_job* job);

#ifdef __cplusplus
}
#endif

#endif
