/* What the Python package asks of the CUDA runtime. Unless it is said otherwise, nothing here waits
 * for a device. */
#ifndef TN_CUDA_PACKAGE_H
#define TN_CUDA_PACKAGE_H

#include "cuda/runtime/launch.h"

/* The cold work that the package does for us. Each is called with no lock held, and on failure has
 * set this thread's message. */
typedef struct {
    /* A function of "cuda" (the driver, version 12.0), "cublas" or "cublasLt"; NULL on failure. */
    void *(*find)(const char *library, const char *name);
    /* A cubin of a file of cuda/, with text put before it. The caller frees it; NULL on failure. */
    void *(*compile)(const char *file, const char *definitions, int capability);
} tn_cuda_services;

/* Makes CUDA devices usable, once the driver has been initialised. */
TN_PACKAGE_API tn_status tn_cuda_start(tn_cuda_services services);
TN_PACKAGE_API bool tn_cuda_is_forked(void);
TN_PACKAGE_API void tn_cuda_set_tf32(bool allowed);
/* Makes attention and convolution plan as for the smallest GPU of an earlier capability, so that
 * one GPU can test every route. */
TN_PACKAGE_API tn_status tn_cuda_limit_cores(int device, int capability);

/* Waits for all work on a device. */
TN_PACKAGE_API tn_status tn_cuda_synchronize(int device);

/* Streams. New ones are ordered with the default stream, in both directions, but not with each
 * other. One made from a handle does not own it; 0 and 1 mean the default stream. */
TN_PACKAGE_API tn_status tn_stream_new(tn_stream **out, int device);
TN_PACKAGE_API tn_status tn_stream_from_handle(tn_stream **out, int device, void *handle);
TN_PACKAGE_API void tn_stream_release(tn_stream *stream); /* Accepts NULL. */
TN_PACKAGE_API void *tn_stream_handle(const tn_stream *stream);
TN_PACKAGE_API int tn_stream_device(const tn_stream *stream);
/* Makes a stream current for its device on this thread, and gives the one that was. */
TN_PACKAGE_API tn_status tn_stream_swap(tn_stream **before, tn_stream *stream);
TN_PACKAGE_API tn_status tn_stream_current(tn_stream **out, int device);
TN_PACKAGE_API tn_status tn_stream_query(bool *done, tn_stream *stream);
TN_PACKAGE_API tn_status tn_stream_synchronize(tn_stream *stream); /* Waits. */
/* Work queued on `stream` from now on comes after the work that is on `earlier` now. */
TN_PACKAGE_API tn_status tn_stream_follow(tn_stream *stream, tn_stream *earlier);

/* An event starts as zeros, but for `timing`. One that has not been recorded is complete. */
typedef struct {
    bool timing;
    void *handle;
    tn_gpu *gpu;
} tn_event;

TN_PACKAGE_API tn_status tn_event_record(tn_event *event, tn_stream *stream);
TN_PACKAGE_API tn_status tn_event_precede(const tn_event *event, tn_stream *stream);
TN_PACKAGE_API tn_status tn_event_query(bool *done, const tn_event *event);
TN_PACKAGE_API tn_status tn_event_synchronize(const tn_event *event); /* Waits. */
TN_PACKAGE_API tn_status tn_event_elapsed(float *ms, const tn_event *start, const tn_event *end);
TN_PACKAGE_API void tn_event_destroy(tn_event *event);

/* From begin, which waits for the device, to end, this thread's work goes into the graph instead
 * of running. The graph keeps every storage that the work touches. */
typedef struct tn_graph tn_graph;
TN_PACKAGE_API tn_status tn_graph_begin(tn_graph **out, int device);
TN_PACKAGE_API tn_status tn_graph_end(tn_graph *graph);
TN_PACKAGE_API tn_status tn_graph_replay(tn_graph *graph);
TN_PACKAGE_API bool tn_graph_is_capturing(void);       /* On this thread. */
TN_PACKAGE_API void tn_graph_release(tn_graph *graph); /* Accepts NULL. */

/* Sharing memory with other libraries. A stream's handle is as in DLPack: 1 is the default stream,
 * and TN_UNKNOWN_STREAM asks for no ordering. */
#define TN_UNKNOWN_STREAM ((void *)-1)

/* As tn_storage_wrap, for memory on the device where `data` is, or on `device` if there are no
 * bytes. The deleter runs after our work on it has ended. Our current stream follows `producer`. */
TN_PACKAGE_API tn_status tn_cuda_import(tn_storage **out, int device, void *data, size_t nbytes,
                                        bool writable, void *producer, tn_deleter deleter,
                                        void *context);
/* The consumer's stream follows our current one, and counts among the storage's users. */
TN_PACKAGE_API tn_status tn_cuda_export(tn_storage *storage, void *consumer);

#endif
