// A stream is a queue and the thread that runs it. An event is a mark in a stream.
#include <set>

#include "driver.h"

namespace {

constexpr uint64_t queue_limit = 1000;
constexpr uintptr_t legacy_handle = 1, per_thread_handle = 2;

// A destroyed stream stays here until its queue is empty.
auto &streams = *new std::map<void *, std::shared_ptr<Stream>>;
auto &events = *new std::set<CUevent>;
size_t created_streams;  // by the application, and not yet destroyed

std::shared_ptr<Stream> new_stream(Context *context, bool blocking) {
  auto stream = std::make_shared<Stream>();
  stream->context = context;
  stream->blocking = blocking;
  return streams[stream.get()] = stream;
}

std::shared_ptr<Stream> find_any_stream(Call &call, CUstream handle) {
  static thread_local std::shared_ptr<Stream> per_thread[gpu_count];
  auto value = reinterpret_cast<uintptr_t>(handle);
  if (value <= per_thread_handle) {
    auto &stream = value <= legacy_handle ? call.context->legacy : per_thread[call.context->ordinal];
    if (!stream) stream = new_stream(call.context, true);
    return stream;
  }
  auto found = streams.find(handle);
  if (found == streams.end() || found->second->destroyed)
    die("%s on %p, which is not a stream or was destroyed", call.name, static_cast<void *>(handle));
  return found->second;
}

CUevent_st &find_event(Call &call, CUevent handle) {
  if (!events.count(handle))
    die("%s on %p, which is not an event or was destroyed", call.name, static_cast<void *>(handle));
  return *handle;
}

void run_stream(std::shared_ptr<Stream> stream) {
  running_on = stream->context;
  Lock lock(driver_mutex);
  for (;;) {
    stream->has_work.wait(lock, [&] { return !stream->queue.empty() || stream->destroyed; });
    if (stream->queue.empty()) break;
    Operation operation = std::move(stream->queue.front());
    stream->queue.pop_front();
    lock.unlock();
    if (operation && !stream->context->failure) operation();
    operation = nullptr;
    lock.lock();
    stream->completed++;
    progress.notify_all();
  }
  streams.erase(stream.get());
}

void wait_for(Lock &lock, const std::vector<Mark> &marks) {
  for (const Mark &mark : marks) progress.wait(lock, [&] { return mark.reached(); });
}

// The legacy default stream and its context's blocking streams wait for each other.
void add_implicit_waits(const Stream &stream, std::vector<Mark> &marks) {
  if (!stream.blocking) return;
  const Stream *legacy = stream.context->legacy.get();
  for (auto &[handle, other] : streams)
    if (other->context == stream.context && other->blocking && (&stream == legacy) != (other.get() == legacy))
      marks.push_back(other->end());
}

}  // namespace

bool Mark::reached() const { return !stream || stream->completed >= position; }

std::shared_ptr<Stream> find_stream(Call &call, CUstream handle) {
  auto stream = find_any_stream(call, handle);
  call.require_owner(stream->context, "a stream");
  return stream;
}

CUresult enqueue(Call &call, Stream &stream, Operation operation, std::vector<Mark> after) {
  TRY(call.context->failure);
  if (stream.capture) return capture_operation(stream, std::move(operation));
  progress.wait(call.lock, [&] { return !call.context->drains && stream.enqueued - stream.completed < queue_limit; });
  add_implicit_waits(stream, after);
  if (!after.empty())
    operation = [after = std::move(after), then = std::move(operation)] {
      Lock lock(driver_mutex);
      wait_for(lock, after);
      lock.unlock();
      if (then) then();
    };
  stream.queue.push_back(std::move(operation));
  stream.enqueued++;
  if (!std::exchange(stream.started, true)) std::thread(run_stream, stream.shared_from_this()).detach();
  stream.has_work.notify_one();
  return CUDA_SUCCESS;
}

CUresult synchronize(Call &call, Stream &stream) {
  if (stream.capture) return spoil_capture(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  TRY(forbid_during_capture());
  std::vector<Mark> marks{stream.end()};
  if (&stream == call.context->legacy.get()) add_implicit_waits(stream, marks);
  wait_for(call.lock, marks);
  return call.context->failure;
}

static std::vector<Mark> ends_of_streams(const Context *context) {
  std::vector<Mark> marks;
  for (auto &[handle, stream] : streams)
    if (stream->context == context) marks.push_back(stream->end());
  return marks;
}

void drain(Call &call, Context *context) {
  context->drains++;
  wait_for(call.lock, ends_of_streams(context));
  context->drains--;
  progress.notify_all();
}

EXPORT CUresult cuCtxSynchronize() {
  Call call(__func__);
  TRY(forbid_during_capture());
  wait_for(call.lock, ends_of_streams(call.context));
  return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *lowest, int *highest) {
  Call call(__func__);
  *lowest = 0;
  *highest = -5;
  return CUDA_SUCCESS;
}

EXPORT CUresult cuStreamCreate(CUstream *handle, unsigned flags) {
  Call call(__func__);
  *handle = reinterpret_cast<CUstream>(new_stream(call.context, !(flags & CU_STREAM_NON_BLOCKING)).get());
  created_streams++;
  return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *handle, unsigned flags, int) { return cuStreamCreate(handle, flags); }

EXPORT CUresult simulated_green_stream(CUstream *handle, int multiprocessors) {
  TRY(cuStreamCreate(handle, CU_STREAM_NON_BLOCKING));
  Call call(__func__);
  Context *green = find_stream(call, *handle)->green = new Context{call.context->ordinal, call.context->gpu};
  green->multiprocessors = multiprocessors;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream handle) {
  Call call(__func__);
  if (reinterpret_cast<uintptr_t>(handle) <= per_thread_handle) return CUDA_ERROR_INVALID_HANDLE;
  auto stream = find_stream(call, handle);
  stream->destroyed = true;
  stream->has_work.notify_one();
  if (!stream->started) streams.erase(handle);
  created_streams--;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *context) {
  Call call(__func__);
  auto stream = find_any_stream(call, handle);
  *context = stream->green ? stream->green : stream->context;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream handle) {
  Call call(__func__);
  return synchronize(call, *find_stream(call, handle));
}

CUresult cuStreamQuery(CUstream handle) {
  Call call(__func__);
  auto stream = find_stream(call, handle);
  if (stream->capture) return spoil_capture(*stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  TRY(forbid_during_capture());
  TRY(call.context->failure);
  return stream->end().reached() ? CUresult{CUDA_SUCCESS} : CUDA_ERROR_NOT_READY;
}

CUresult cuEventCreate(CUevent *handle, unsigned) {
  Call call(__func__);
  events.insert(*handle = new CUevent_st{call.context});
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent handle) {
  Call call(__func__);
  call.require_owner(find_event(call, handle).context, "an event");
  events.erase(handle);
  delete handle;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
  Call call(__func__);
  auto stream = find_stream(call, handle);
  call.require_owner(find_event(call, event).context, "an event");
  if (stream->capture) {
    *event = {call.context, {}, stream->capture, stream->clock};
    return CUDA_SUCCESS;
  }
  TRY(enqueue(call, *stream, nullptr));
  find_event(call, event) = {call.context, stream->end()};
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned) {
  Call call(__func__);
  auto stream = find_stream(call, handle);
  if (find_event(call, event).capture || stream->capture) return capture_wait(*stream, *event);
  return enqueue(call, *stream, nullptr, {event->mark});
}

EXPORT CUresult simulated_live_handles(size_t *of_streams, size_t *of_events) {
  Lock lock(driver_mutex);
  *of_streams = created_streams;
  *of_events = events.size();
  return CUDA_SUCCESS;
}
