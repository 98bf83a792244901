// Streams, events and graphs.
//
// Work is a graph of tasks, and a task runs only when something waits for it. So whatever the
// rules of CUDA leave unordered happens in the order least likely to be meant.
#include "driver.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>
#include <vector>

namespace gpu {
namespace {

struct Task;
using TaskPtr = std::shared_ptr<Task>;
using Clock = std::chrono::steady_clock;

struct Task {
    CUcontext context;
    std::function<void()> work;
    std::vector<TaskPtr> after; // The last of them runs first.
    bool done = false;
    int64_t polls = 0;
    Clock::time_point time = {};
};

struct Capture {
    CUstream origin;
    CUstreamCaptureMode mode;
    std::thread::id thread = std::this_thread::get_id();
    bool failed = false, ended = false;
    size_t works = 0;
};

} // namespace
} // namespace gpu

struct CUstream_st {
    CUcontext context;
    bool blocking;
    gpu::TaskPtr last = {}, last_captured = {};
    std::shared_ptr<gpu::Capture> capture = {};
};

struct CUevent_st {
    CUcontext context;
    bool timing;
    gpu::TaskPtr task = {};
    std::shared_ptr<gpu::Capture> capture = {};
};

struct CUgraph_st {
    CUcontext context;
    std::vector<std::function<void()>> works;
};

struct CUgraphExec_st : CUgraph_st {
    gpu::TaskPtr last_launch = {};
};

namespace gpu {

CUcontext running;

namespace {

auto &streams = *new Handles<CUstream_st>;
auto &events = *new Handles<CUevent_st>;
auto &graphs = *new Handles<CUgraph_st>;
auto &executables = *new Handles<CUgraphExec_st>;
auto &abandoned = *new std::vector<TaskPtr>; // The last tasks of destroyed streams.
CUstream legacy_streams[MAX_DEVICES];
thread_local CUstream per_thread_streams[MAX_DEVICES];
thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUstream resolve(CUstream handle) {
    if (handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD)
        return streams(handle);
    CUcontext context = current_context();
    CUstream &stream =
        (handle == CU_STREAM_PER_THREAD ? per_thread_streams : legacy_streams)[context->device];
    return stream ? stream : stream = streams.add({context, true});
}

bool is_legacy(CUstream stream) { return stream == legacy_streams[stream->context->device]; }

// Visits a task's ancestors and then the task, each once. Chains are too long for recursion.
template <class Visit> void complete(const TaskPtr &goal, Visit visit) {
    std::vector<TaskPtr> path = {goal};
    while (!path.empty()) {
        const TaskPtr task = path.back();
        if (task && !task->after.empty()) {
            path.push_back(std::move(task->after.back()));
            task->after.pop_back();
            continue;
        }
        path.pop_back();
        if (task && !std::exchange(task->done, true)) visit(*task);
    }
}

void run(const TaskPtr &goal) {
    complete(goal, [](Task &task) {
        running = task.context;
        try {
            if (task.work && !running->fault.code) task.work();
        } catch (const Error &error) {
            running->fault = error;
        }
        task.work = nullptr;
        task.time = Clock::now();
    });
}

void wait_for(const TaskPtr &task, CUcontext context) {
    ++knob("synchronizations");
    run(task);
    raise_fault(context);
}

bool has_work(const TaskPtr &goal) {
    std::set<Task *> seen;
    for (std::vector<Task *> open = {goal.get()}; !open.empty();) {
        Task *task = open.back();
        open.pop_back();
        if (!task || task->done || !seen.insert(task).second) continue;
        if (task->work) return true;
        for (const TaskPtr &earlier : task->after) open.push_back(earlier.get());
    }
    return false;
}

void poll(const TaskPtr &task, CUcontext context) {
    if (has_work(task) && (knob("polls") < 0 || task->polls++ < knob("polls")))
        fail(CUDA_ERROR_NOT_READY, "work is pending");
    run(task);
    raise_fault(context);
}

[[noreturn]] void spoil(Capture &capture, CUresult code, const char *why) {
    capture.failed = true;
    fail(code, "%s", why);
}

// What new work on a stream must follow. The legacy stream and blocking ones wait for each other.
std::vector<TaskPtr> predecessors(CUstream stream) {
    std::vector<TaskPtr> after = {stream->last};
    if (is_legacy(stream)) {
        for (CUstream other : streams.live) {
            if (other == stream || other->context != stream->context || !other->blocking) continue;
            if (other->capture)
                spoil(*other->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                      "the legacy stream was used while a blocking stream is captured");
            after.push_back(other->last);
        }
    } else if (CUstream legacy = legacy_streams[stream->context->device];
               legacy && stream->blocking) {
        after.push_back(legacy->last);
    }
    std::erase_if(after, [](const TaskPtr &task) { return !task || task->done; });
    return after;
}

TaskPtr append(CUstream stream, std::function<void()> work, TaskPtr also_after = {}) {
    Capture *capture = stream->capture.get();
    if (capture && capture->failed)
        fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier call spoiled the capture");
    if (capture && work) capture->works++;
    auto after = capture ? std::vector{stream->last_captured} : predecessors(stream);
    if (also_after) after.push_back(std::move(also_after));
    auto task = std::make_shared<Task>(Task{stream->context, std::move(work), std::move(after)});
    return (capture ? stream->last_captured : stream->last) = task;
}

// The point that a wait for a stream, or a query of it, is about.
TaskPtr end_of(CUstream stream, const char *call) {
    if (stream->capture) spoil(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, call);
    forbid_during_capture(call);
    const auto after = predecessors(stream);
    const bool alone = after.empty() || after == std::vector{stream->last};
    return alone ? stream->last : append(stream, nullptr);
}

TaskPtr recorded(CUevent event, const char *call) {
    if (events(event)->capture) {
        event->capture->failed = true;
        fail(CUDA_ERROR_CAPTURED_EVENT, "%s", call);
    }
    forbid_during_capture(call);
    return event->task;
}

} // namespace

void enqueue(CUstream handle, std::function<void()> work) {
    auto lock = enter();
    CUstream stream = resolve(handle);
    if (stream->context != current_context())
        fail(CUDA_ERROR_INVALID_HANDLE, "the stream is of device %d, the context of device %d",
             stream->context->device, current_device());
    append(stream, std::move(work));
}

void finish(CUstream handle) {
    CUstream stream = resolve(handle);
    wait_for(end_of(stream, "waiting for a stream"), stream->context);
}

void finish(CUcontext context) {
    for (CUstream stream : streams.live)
        if (stream->context == context) run(stream->last);
    for (const TaskPtr &task : abandoned)
        if (task->context == context) run(task);
    std::erase_if(abandoned, [](const TaskPtr &task) { return task->done; });
}

bool is_capturing(CUstream handle) { return resolve(handle)->capture != nullptr; }

void forbid_during_capture(const char *call) {
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
    for (CUstream stream : streams.live) {
        Capture *capture = stream->capture.get();
        if (!capture || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
        if (capture->thread == std::this_thread::get_id() ||
            (capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
             thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL))
            spoil(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, call);
    }
}

} // namespace gpu

using namespace gpu;

CUresult cuCtxSynchronize() {
    return api([] {
        CUcontext context = current_context();
        for (CUstream stream : streams.live)
            if (stream->context == context && stream->capture)
                spoil(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "cuCtxSynchronize");
        finish(context);
        wait_for(nullptr, context);
    });
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    return api([&] {
        if (flags > CU_STREAM_NON_BLOCKING) fail(CUDA_ERROR_INVALID_VALUE, "bad flags");
        *stream = streams.add({current_context(), flags != CU_STREAM_NON_BLOCKING});
    });
}

CUresult cuStreamDestroy(CUstream stream) {
    return api([&] {
        if (streams(stream)->last) abandoned.push_back(stream->last);
        streams.remove(stream);
    });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
    return api([&] { *context = resolve(stream)->context; });
}

CUresult cuStreamQuery(CUstream handle) {
    return api([&] {
        CUstream stream = resolve(handle);
        poll(end_of(stream, "cuStreamQuery"), stream->context);
    });
}

CUresult cuStreamSynchronize(CUstream stream) {
    return api([&] { finish(stream); });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags) {
    return api([&] {
        CUstream stream = resolve(handle);
        const auto &capture = events(event)->capture;
        if (flags) fail(CUDA_ERROR_INVALID_VALUE, "the double lacks external waits");
        if (!event->task) return;
        if (capture && capture->ended)
            fail(CUDA_ERROR_INVALID_VALUE, "the event belongs to a capture that has ended");
        if (capture && is_legacy(stream))
            spoil(*capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream cannot join");
        if (stream->capture && stream->capture != capture)
            spoil(*stream->capture,
                  capture ? CUDA_ERROR_STREAM_CAPTURE_MERGE : CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                  "a captured stream waits for an event from outside its capture");
        stream->capture = capture;
        append(stream, nullptr, event->task);
    });
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    return api([&] {
        if (flags > 7) fail(CUDA_ERROR_INVALID_VALUE, "bad flags");
        *event = events.add({current_context(), !(flags & CU_EVENT_DISABLE_TIMING)});
    });
}

CUresult cuEventDestroy(CUevent event) {
    return api([&] { events.remove(event); });
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
    return api([&] {
        CUstream stream = resolve(handle);
        if (events(event)->context != stream->context)
            fail(CUDA_ERROR_INVALID_HANDLE, "the event and the stream are of different devices");
        event->task = append(stream, nullptr);
        event->capture = stream->capture;
    });
}

CUresult cuEventQuery(CUevent event) {
    return api([&] {
        const TaskPtr task = recorded(event, "cuEventQuery");
        poll(task, event->context);
    });
}

CUresult cuEventSynchronize(CUevent event) {
    return api([&] {
        const TaskPtr task = recorded(event, "cuEventSynchronize");
        wait_for(task, event->context);
    });
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    return api([&] {
        for (CUevent event : {start, end})
            if (!recorded(event, "cuEventElapsedTime") || !event->timing ||
                event->context != start->context)
                fail(CUDA_ERROR_INVALID_HANDLE, "both must be recorded timing events of a device");
        for (CUevent event : {start, end}) poll(event->task, event->context);
        const auto elapsed = end->task->time - start->task->time;
        *milliseconds = std::chrono::duration<float, std::milli>(elapsed).count();
    });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
    return api([&] {
        CUstream stream = resolve(handle);
        if (is_legacy(stream))
            fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot be captured");
        if (stream->capture) fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is already captured");
        stream->capture = std::make_shared<Capture>(Capture{stream, mode});
    });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
    return api([&] {
        CUstream stream = resolve(handle);
        const auto capture = stream->capture;
        *graph = nullptr;
        if (!capture) fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
        if (capture->origin != stream)
            spoil(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "cuStreamEndCapture");
        if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
            capture->thread != std::this_thread::get_id())
            spoil(*capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "cuStreamEndCapture");
        CUgraph_st made = {stream->context, {}};
        complete(stream->last_captured, [&](Task &task) {
            if (task.work) made.works.push_back(std::move(task.work));
        });
        capture->ended = true;
        for (CUstream member : streams.live)
            if (member->capture == capture) member->capture = {}, member->last_captured = {};
        if (capture->failed)
            fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier call spoiled the capture");
        if (made.works.size() != capture->works)
            fail(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a stream has not rejoined the first");
        *graph = graphs.add(std::move(made));
    });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status) {
    return api([&] {
        const auto &capture = resolve(handle)->capture;
        *status = !capture          ? CU_STREAM_CAPTURE_STATUS_NONE
                  : capture->failed ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                    : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    return api([&] { std::swap(*mode, thread_mode); });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long) {
    return api([&] { current_context(), *executable = executables.add({*graphs(graph)}); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
    return api([&] {
        CUstream stream = resolve(handle);
        if (executables(executable)->context != stream->context)
            fail(CUDA_ERROR_INVALID_VALUE, "the graph and the stream are of different devices");
        if (stream->capture)
            spoil(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "cuGraphLaunch");
        const auto replay = [works = executable->works] {
            for (const auto &work : works) work();
        };
        executable->last_launch = append(stream, replay, executable->last_launch);
        ++knob("graph_launches");
    });
}

CUresult cuGraphDestroy(CUgraph graph) {
    return api([&] { graphs.remove(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    return api([&] { executables.remove(executable); });
}
