// A stand-in for libcuda.so.1; README.md says how it behaves. This is what its parts share.
//
// One lock guards contexts, streams, events and captures. Operations run on their stream's thread
// without it. Globals are never destroyed, because those threads outlive main.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "../abi.h"
#include "machine.h"

#define DECLARE_CALL(name, ...) EXPORT CUresult name(__VA_ARGS__);
DRIVER_CALLS(DECLARE_CALL)

// The errors that abi.h does not name.
#define OTHER_ERRORS(X)                               \
  X(CUDA_ERROR_INVALID_VALUE, 1)                      \
  X(CUDA_ERROR_INVALID_DEVICE, 101)                   \
  X(CUDA_ERROR_INVALID_CONTEXT, 201)                  \
  X(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, 217)          \
  X(CUDA_ERROR_INVALID_PTX, 218)                      \
  X(CUDA_ERROR_INVALID_HANDLE, 400)                   \
  X(CUDA_ERROR_NOT_FOUND, 500)                        \
  X(CUDA_ERROR_ASSERT, 710)                           \
  X(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, 712)   \
  X(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, 713)       \
  X(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900)       \
  X(CUDA_ERROR_STREAM_CAPTURE_MERGE, 902)             \
  X(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, 903)         \
  X(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, 904)          \
  X(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, 905)         \
  X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)          \
  X(CUDA_ERROR_CAPTURED_EVENT, 907)                   \
  X(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, 908)
enum { OTHER_ERRORS(DEFINE_CONSTANT) };

#define TRY(call) \
  if (CUresult failure = (call)) return failure

using Lock = std::unique_lock<std::mutex>;
using Operation = std::function<void()>;
using Context = CUctx_st;
struct Capture;
struct Stream;

inline std::mutex &driver_mutex = *new std::mutex;
inline std::condition_variable &progress = *new std::condition_variable;  // of any stream or drain
inline std::atomic<bool> initialized;
inline thread_local Context *running_on;  // while this thread runs an operation

struct CUctx_st {
  int ordinal, gpu;
  bool active;
  std::atomic<bool> peers[gpu_count];  // by ordinal
  int drains;                          // threads in drain
  std::shared_ptr<Stream> legacy;
  std::atomic<CUresult> failure;  // A kernel has failed, and nothing more runs.
  int multiprocessors;            // It is set only in a green context.
};

// A point in a stream, reached when everything before it has run.
struct Mark {
  std::shared_ptr<Stream> stream;
  uint64_t position = 0;
  bool reached() const;
};

// A point in a capture: how many operations of each lane precede it. A lane is one stream's part.
using Clock = std::vector<size_t>;

struct Stream : std::enable_shared_from_this<Stream> {
  Context *context;
  Context *green = nullptr;
  bool blocking, started = false, destroyed = false;
  std::deque<Operation> queue;
  uint64_t enqueued = 0, completed = 0;
  std::condition_variable has_work;

  std::shared_ptr<Capture> capture;
  size_t lane = 0;
  Clock clock;

  Mark end() { return {shared_from_this(), enqueued}; }
};

struct CUevent_st {
  Context *context;
  Mark mark;
  std::shared_ptr<Capture> capture;  // with clock, in place of mark, if recorded in a capture
  Clock clock;
};

// A kernel throws this to end itself once its context has failed.
struct ContextFailed {};

// One call from the application that needs a current context.
struct Call {
  explicit Call(const char *name);
  void require_owner(const Context *owner, const char *what) const;

  const char *name;
  Context *context;
  Lock lock;
};

// context.cpp
[[noreturn]] void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

// memory.cpp
char *translate(const Context *user, CUdeviceptr address, size_t bytes, const char *who);

// stream.cpp
std::shared_ptr<Stream> find_stream(Call &call, CUstream handle);
CUresult enqueue(Call &call, Stream &stream, Operation operation, std::vector<Mark> after = {});
CUresult synchronize(Call &call, Stream &stream);
void drain(Call &call, Context *context);  // It waits for the streams, and meanwhile admits nothing to them.

// graph.cpp
CUresult forbid_during_capture();
CUresult spoil_capture(Stream &stream, CUresult why);
CUresult capture_operation(Stream &stream, Operation operation);
CUresult capture_wait(Stream &stream, const CUevent_st &event);
