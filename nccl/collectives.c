/* The collectives, send and receive: their arguments become a gompi_call. */
#include "stand_in.h"

static const struct element elements[ncclNumTypes] = {
    [ncclInt8] = {GOMPI_INT8, 1},       [ncclUint8] = {GOMPI_UINT8, 1},
    [ncclInt32] = {GOMPI_INT32, 4},     [ncclUint32] = {GOMPI_UINT32, 4},
    [ncclInt64] = {GOMPI_INT64, 8},     [ncclUint64] = {GOMPI_UINT64, 8},
    [ncclFloat16] = {GOMPI_FLOAT16, 2}, [ncclBfloat16] = {GOMPI_BFLOAT16, 2},
    [ncclFloat32] = {GOMPI_FLOAT32, 4}, [ncclFloat64] = {GOMPI_FLOAT64, 8},
    [ncclFloat8e4m3] = {GOMPI_FLOAT8_E4M3, 1}, [ncclFloat8e5m2] = {GOMPI_FLOAT8_E5M2, 1},
};

static const int32_t operators[ncclNumOps] = {
    [ncclSum] = GOMPI_SUM, [ncclProd] = GOMPI_PRODUCT, [ncclMax] = GOMPI_MAX, [ncclMin] = GOMPI_MIN, [ncclAvg] = GOMPI_AVG,
};

/* How long a buffer is, in the caller's count, and whether ranks other than the root have it. */
enum extent { NONE = 0, ONE = 1, EACH_RANK = 2, ON_ROOT = 4 };

static const struct operation {
  const char *name;
  enum extent in, out;
  bool reduces;
} operations[] = {
    [GOMPI_ALL_REDUCE] = {"ncclAllReduce", ONE, ONE, true},
    [GOMPI_REDUCE] = {"ncclReduce", ONE, ONE | ON_ROOT, true},
    [GOMPI_REDUCE_SCATTER] = {"ncclReduceScatter", EACH_RANK, ONE, true},
    [GOMPI_BROADCAST] = {"ncclBroadcast", ONE | ON_ROOT, ONE, false},
    [GOMPI_ALL_GATHER] = {"ncclAllGather", ONE, EACH_RANK, false},
    [GOMPI_ALL_TO_ALL] = {"ncclAlltoAll", EACH_RANK, EACH_RANK, false},
    [GOMPI_GATHER] = {"ncclGather", ONE, EACH_RANK | ON_ROOT, false},
    [GOMPI_SCATTER] = {"ncclScatter", EACH_RANK | ON_ROOT, ONE, false},
    [GOMPI_SEND] = {"ncclSend", ONE, NONE, false},
    [GOMPI_RECV] = {"ncclRecv", NONE, ONE, false},
};

/* No product of a count with a width and a number of ranks overflows below this. */
static const size_t most_elements = (size_t)1 << 46;

struct request {
  int kind; /* a gompi_kind */
  const void *in;
  void *out;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t op;
  int rank; /* It is the root, or the peer. */
  ncclComm_t comm;
  cudaStream_t stream;
  const ncclCollConfig_t *config;
};

ncclResult_t find_element(const char *function, ncclDataType_t type, struct element *element) {
  if ((unsigned)type >= ncclNumTypes) return fail(ncclInvalidArgument, "%s: there is no data type %d", function, (int)type);
  *element = elements[type];
  return ncclSuccess;
}

/* gompi would take host memory too, but not in the order of the stream. */
static ncclResult_t describe(const struct request *r, const void *data, enum extent extent, gompi_buffer one, gompi_buffer *buffer) {
  if (extent == NONE || (extent & ON_ROOT && r->comm->rank != r->rank)) return ncclSuccess;
  if (!is_device_memory(data)) {
    return fail(ncclInvalidArgument, "%s on rank %d: %p is not device memory, and the stand-in for NCCL lacks host buffers",
                operations[r->kind].name, r->comm->rank, data);
  }
  *buffer = (gompi_buffer){(void *)data, extent & EACH_RANK ? one.count * r->comm->size : one.count, one.type};
  return ncclSuccess;
}

/* The event is recorded before the launch, as NCCL does with older drivers. The rest is tuning. */
static ncclResult_t apply_config(const struct request *r) {
  const ncclCollConfig_t *config = r->config;
  CHECK_MAGIC(config);
  if (config->size < offsetof(ncclCollConfig_t, launchCompletionEvent) + sizeof(cudaEvent_t) || !config->launchCompletionEvent) return ncclSuccess;
  return submit(&(struct step){EVENT, .comm = r->comm, .call.stream = r->stream, .event = config->launchCompletionEvent});
}

static ncclResult_t translate(const struct request *r) {
  const struct operation *o = &operations[r->kind];
  struct element element;
  TRY(check_ready(o->name, r->comm));
  TRY(find_element(o->name, r->type, &element));
  if (r->rank < 0 || r->rank >= r->comm->size) {
    return fail(ncclInvalidArgument, "%s: there is no rank %d among %d ranks", o->name, r->rank, r->comm->size);
  }
  if (r->count > most_elements) return fail(ncclInvalidArgument, "%s: a buffer cannot have %zu elements", o->name, r->count);
  if (r->config) TRY(apply_config(r));
  if (!r->count) return ncclSuccess;

  struct step step = {o->in && o->out ? COLLECTIVE : TRANSFER, .comm = r->comm,
                      .call = {sizeof step.call, r->kind, .stream = r->stream}};
  *(step.kind == TRANSFER ? &step.call.peer : &step.call.root) = r->rank;
  /* As in NCCL, ranks that only move data need agree only on the number of bytes. */
  const gompi_buffer one = {NULL, o->reduces ? r->count : r->count * element.bytes, o->reduces ? element.type : GOMPI_UINT8};
  TRY(describe(r, r->in, o->in, one, &step.call.in));
  TRY(describe(r, r->out, o->out, one, &step.call.out));
  if ((unsigned)r->op >= ncclNumOps) return submit_premultiplied(o->name, &step, r->op, element.bytes);
  if (o->reduces) step.call.op = operators[r->op];
  return submit(&step);
}

#define ISSUE(...) note_in_group(translate(&(struct request){__VA_ARGS__, .comm = comm, .stream = stream}))

/* Defines a collective, and its form that takes a configuration. */
#define COLLECTIVE_WITH(name, kind, op, root, ...)                                                          \
  EXPORT(name, const void *in, void *out, size_t count, ncclDataType_t type, __VA_ARGS__, cudaStream_t stream) { \
    return ISSUE(kind, in, out, count, type, op, root);                                                     \
  }                                                                                                         \
  EXPORT(name##Config, const void *in, void *out, size_t count, ncclDataType_t type, __VA_ARGS__,           \
         cudaStream_t stream, const ncclCollConfig_t *config) {                                             \
    return ISSUE(kind, in, out, count, type, op, root, .config = config);                                   \
  }

COLLECTIVE_WITH(ncclAllReduce, GOMPI_ALL_REDUCE, op, 0, ncclRedOp_t op, ncclComm_t comm)
COLLECTIVE_WITH(ncclReduce, GOMPI_REDUCE, op, root, ncclRedOp_t op, int root, ncclComm_t comm)
COLLECTIVE_WITH(ncclReduceScatter, GOMPI_REDUCE_SCATTER, op, 0, ncclRedOp_t op, ncclComm_t comm)
COLLECTIVE_WITH(ncclBroadcast, GOMPI_BROADCAST, ncclSum, root, int root, ncclComm_t comm)
COLLECTIVE_WITH(ncclAllGather, GOMPI_ALL_GATHER, ncclSum, 0, ncclComm_t comm)
COLLECTIVE_WITH(ncclAlltoAll, GOMPI_ALL_TO_ALL, ncclSum, 0, ncclComm_t comm)
COLLECTIVE_WITH(ncclGather, GOMPI_GATHER, ncclSum, root, int root, ncclComm_t comm)
COLLECTIVE_WITH(ncclScatter, GOMPI_SCATTER, ncclSum, root, int root, ncclComm_t comm)

EXPORT(ncclBcast, void *data, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream) {
  return ISSUE(GOMPI_BROADCAST, data, data, count, type, ncclSum, root);
}

EXPORT(ncclSend, const void *in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return ISSUE(GOMPI_SEND, in, NULL, count, type, ncclSum, peer);
}

EXPORT(ncclRecv, void *out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return ISSUE(GOMPI_RECV, NULL, out, count, type, ncclSum, peer);
}
