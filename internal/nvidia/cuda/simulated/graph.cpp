// Stream capture and graphs. A graph has a lane for each stream that took part in its capture, and
// a replay runs the lanes side by side.
#include <set>

#include "driver.h"

struct CUuserObject_st {
  std::shared_ptr<void> reference;
};

struct CUgraph_st {
  struct Node {
    Clock after;
    Context *context;
    Operation operation;
  };
  std::vector<std::vector<Node>> lanes;
  std::vector<std::shared_ptr<void>> user_objects;
};

struct GraphInstance {
  std::shared_ptr<const CUgraph_st> graph;
  Mark last_launch;
};

struct Capture {
  uint64_t id;
  CUstreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  std::unique_ptr<CUgraph_st> graph = std::make_unique<CUgraph_st>();  // null once the capture has ended
  std::vector<std::shared_ptr<Stream>> streams;                        // by lane
  bool spoilt = false;
};

namespace {

auto &captures = *new std::set<Capture *>;
thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

void join_capture(Stream &stream, const std::shared_ptr<Capture> &capture) {
  stream.capture = capture;
  stream.lane = capture->streams.size();
  stream.clock.assign(stream.lane + 1, 0);
  capture->streams.push_back(stream.shared_from_this());
  capture->graph->lanes.emplace_back();
}

void replay(const CUgraph_st &graph) {
  std::mutex mutex;
  std::condition_variable advanced;
  Clock done(graph.lanes.size());
  auto run_lane = [&](size_t lane) {
    for (const auto &node : graph.lanes[lane]) {
      Lock lock(mutex);
      for (size_t i = 0; i < node.after.size(); i++) advanced.wait(lock, [&] { return done[i] >= node.after[i]; });
      lock.unlock();
      running_on = node.context;
      node.operation();
      lock.lock();
      done[lane]++;
      advanced.notify_all();
    }
  };
  std::vector<std::thread> threads;
  for (size_t lane = 0; lane < graph.lanes.size(); lane++) threads.emplace_back(run_lane, lane);
  for (std::thread &thread : threads) thread.join();
}

}  // namespace

CUresult forbid_during_capture() {
  CUresult result = CUDA_SUCCESS;
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return result;
  for (Capture *capture : captures) {
    bool own = capture->thread == std::this_thread::get_id() && capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    if (own || (thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL)) {
      capture->spoilt = true;
      result = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
  }
  return result;
}

CUresult spoil_capture(Stream &stream, CUresult why) {
  stream.capture->spoilt = true;
  return why;
}

CUresult capture_operation(Stream &stream, Operation operation) {
  if (stream.capture->spoilt) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  stream.capture->graph->lanes[stream.lane].push_back({stream.clock, stream.context, std::move(operation)});
  stream.clock[stream.lane]++;
  return CUDA_SUCCESS;
}

CUresult capture_wait(Stream &stream, const CUevent_st &event) {
  if (!event.capture)
    return event.mark.stream ? spoil_capture(stream, CUDA_ERROR_STREAM_CAPTURE_ISOLATION) : CUDA_SUCCESS;
  if (!event.capture->graph) return CUDA_ERROR_CAPTURED_EVENT;
  if (&stream == stream.context->legacy.get()) {
    event.capture->spoilt = true;
    return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  }
  if (!stream.capture) join_capture(stream, event.capture);
  if (stream.capture != event.capture) return spoil_capture(stream, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  stream.clock.resize(event.capture->streams.size());
  for (size_t lane = 0; lane < event.clock.size(); lane++)
    stream.clock[lane] = std::max(stream.clock[lane], event.clock[lane]);
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  std::swap(*mode, thread_mode);
  return CUDA_SUCCESS;
}

EXPORT CUresult cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode mode) {
  static uint64_t last_id;
  Call call(__func__);
  auto stream = find_stream(call, handle);
  if (stream == call.context->legacy) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
  auto capture = std::make_shared<Capture>(Capture{++last_id, mode});
  captures.insert(capture.get());
  join_capture(*stream, capture);
  return CUDA_SUCCESS;
}

EXPORT CUresult cuStreamEndCapture(CUstream handle, CUgraph *result) {
  Call call(__func__);
  auto origin = find_stream(call, handle);
  auto capture = origin->capture;
  *result = nullptr;
  if (!capture) return CUDA_ERROR_ILLEGAL_STATE;
  if (origin->lane != 0) return spoil_capture(*origin, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != std::this_thread::get_id())
    return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
  auto graph = std::move(capture->graph);
  captures.erase(capture.get());
  for (auto &stream : std::exchange(capture->streams, {})) stream->capture = nullptr;
  if (capture->spoilt) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  origin->clock.resize(graph->lanes.size());
  for (size_t lane = 0; lane < graph->lanes.size(); lane++)
    if (origin->clock[lane] < graph->lanes[lane].size()) return CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
  *result = graph.release();
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo_v2(CUstream handle, CUstreamCaptureStatus *status, uint64_t *id, CUgraph *graph,
                                   const CUgraphNode **, size_t *) {
  Call call(__func__);
  const Capture *capture = find_stream(call, handle)->capture.get();
  *status = !capture          ? CU_STREAM_CAPTURE_STATUS_NONE
            : capture->spoilt ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                              : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  if (capture && id) *id = capture->id;
  if (capture && graph) *graph = capture->graph.get();
  return CUDA_SUCCESS;
}

EXPORT CUresult cuGraphInstantiateWithFlags(GraphInstance **instance, CUgraph graph, unsigned long long) {
  Call call(__func__);
  *instance = new GraphInstance{std::make_shared<CUgraph_st>(*graph)};
  return CUDA_SUCCESS;
}

EXPORT CUresult cuGraphLaunch(GraphInstance *instance, CUstream handle) {
  Call call(__func__);
  auto stream = find_stream(call, handle);
  if (stream->capture) return spoil_capture(*stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  TRY(enqueue(call, *stream, [graph = instance->graph] { replay(*graph); }, {instance->last_launch}));
  instance->last_launch = stream->end();
  return CUDA_SUCCESS;
}

EXPORT CUresult cuGraphExecDestroy(GraphInstance *instance) {
  delete instance;
  return CUDA_SUCCESS;
}

EXPORT CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return CUDA_SUCCESS;
}

// Only objects with a single reference are supported. As in CUDA, destructors run on another thread.
CUresult cuUserObjectCreate(CUuserObject *object, void *data, CUhostFn destroy, unsigned references, unsigned flags) {
  if (references != 1 || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC) return CUDA_ERROR_INVALID_VALUE;
  *object = new CUuserObject_st{{data, [destroy](void *data) { std::thread(destroy, data).detach(); }}};
  return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned references) {
  if (references != 1) return CUDA_ERROR_INVALID_VALUE;
  delete object;
  return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned references, unsigned flags) {
  if (references != 1) return CUDA_ERROR_INVALID_VALUE;
  Lock lock(driver_mutex);
  graph->user_objects.push_back(object->reference);
  if (flags & CU_GRAPH_USER_OBJECT_MOVE) delete object;
  return CUDA_SUCCESS;
}
