/* gompi.h: collective and point-to-point operations on host and CUDA memory. Link with -lgompi.
 *
 * Errors.   A function returns GOMPI_OK or a code; gompi_last_error() then has the message.
 * Handles.  A handle is a number, never a pointer, and 0 is none. One that is stale, made up or
 *           of the wrong kind gives GOMPI_ERR_HANDLE.
 * Threads.  Any thread may call anything. All ranks must issue a group's collectives in the same
 *           order, so give each thread its own group with gompi_reserve.
 * Structs.  Zero every field that you do not set, and set struct_size to sizeof the struct. Later
 *           versions only add fields at the end, with zero as their default.
 * Fork.     In the child of a process that had loaded the library, every call gives
 *           GOMPI_ERR_FORKED. The parent is not disturbed.
 */
#ifndef GOMPI_H
#define GOMPI_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Changes only when programs built against an earlier header would break. */
#define GOMPI_ABI_VERSION 1

/* The GOMPI_ABI_VERSION of the library that is loaded. */
int gompi_abi_version(void);

/* ---- Errors ---- */

/* After GOMPI_ERR_ARGUMENT or GOMPI_ERR_HANDLE nothing was sent and the group is still usable.
 * After a failed operation its outputs are undefined and the group repeats the error from then
 * on; gompi_shrink goes on without a lost rank. */
enum gompi_code {
  GOMPI_OK = 0,
  GOMPI_PENDING = 1,           /* not an error: the work has not finished */
  GOMPI_ERR_ARGUMENT = 2,      /* a wrong argument, option or environment variable */
  GOMPI_ERR_CLOSED = 3,        /* the group is being closed, or its parent was */
  GOMPI_ERR_MISMATCH = 4,      /* ranks made different calls, or have different settings */
  GOMPI_ERR_PEER_LOST = 5,     /* a rank died, cannot be reached, or left while it was needed */
  GOMPI_ERR_TIMEOUT = 6,       /* a rank did not arrive in time */
  GOMPI_ERR_ABORTED = 7,       /* some rank aborted or cancelled */
  GOMPI_ERR_SYSTEM = 8,        /* out of memory or descriptors, or another refusal by the system */
  GOMPI_ERR_CUDA = 9,          /* the CUDA driver failed or is absent */
  GOMPI_ERR_STALE_TICKET = 10, /* the rank 0 that made the ticket no longer waits */
  GOMPI_ERR_HANDLE = 11,       /* a stale or wrong handle */
  GOMPI_ERR_FORKED = 12,       /* a call from a forked child */
  GOMPI_ERR_INTERNAL = 13      /* a bug in gompi */
};

/* The message of the calling thread's latest error, valid until its next one. Never NULL. */
const char *gompi_last_error(void);

/* ---- Groups ---- */

typedef uint64_t gompi_group; /* one rank's view of a set of ranks */
typedef uint64_t gompi_work;  /* something in flight */

/* Which of the numbers in gompi_options are given, since zero is a valid value of each. */
enum gompi_given { GOMPI_GIVEN_RANK = 1, GOMPI_GIVEN_DEVICE = 2 };

/* As a timeout_ms: wait for a late peer without limit. Deaths, cut links and mismatched calls are
 * still reported. */
#define GOMPI_NO_TIMEOUT INT64_MAX

/* What is left zero comes from the environment, or has its default. */
typedef struct gompi_options {
  uint32_t struct_size;
  uint32_t given;      /* a sum of gompi_given */
  int32_t rank, size;  /* with GOMPI_GIVEN_RANK */
  int32_t device;      /* with GOMPI_GIVEN_DEVICE; otherwise the first CUDA buffer decides */
  int32_t vcis;        /* the number of VCIs, the same on all ranks */
  int64_t timeout_ms;  /* how long to wait for a peer, in gompi_init and in every operation */
  const char *address; /* "host:port" where rank 0 listens */
  const char *secret;  /* shared by the ranks of the job */
  const char *ticket;  /* from gompi_ticket, in place of address and secret */
  /* If the ranks are part of a larger job, this lists each one's number in that job. It needs
   * GOMPI_GIVEN_RANK and has size entries. Errors and gompi_ranks then use these numbers. */
  const int32_t *job_ranks;
} gompi_options;

/* The functions from here to gompi_close that take a work wait for peers. With work NULL they
 * block. Otherwise they return at once and set *work, which can be waited for or cancelled; group
 * may then be NULL, and gompi_work_group gives the result. Issue nothing else on the parent until
 * that work has finished. */

/* Joins a job. options may be NULL. Each call reads the environment as it is then. */
int gompi_init(const gompi_options *options, gompi_group *group, gompi_work *work);

/* Makes a ticket, for ranks that already have a private way to communicate. Rank 0 makes it and
 * sends it to the others, and then all pass it to gompi_init. It is valid for one job, and holds
 * that job's secret. options may be NULL; only its timeout and the host of its address are used.
 * Release *ticket with free(). */
int gompi_ticket(const gompi_options *options, char **ticket);

/* The same, in at most GOMPI_SHORT_TICKET_BYTES with the final zero. Any process may make it, and
 * must then live until all ranks have joined. It leads to as many of that host's addresses as fit. */
#define GOMPI_SHORT_TICKET_BYTES 128
int gompi_short_ticket(const gompi_options *options, char **ticket);

/* Makes a group of count ranks of parent, numbered in that order. Only they call it. */
int gompi_new_group(gompi_group parent, const int32_t *ranks, int32_t count, gompi_group *group,
                    gompi_work *work);

/* Makes a group for each color, ordered by key and then by rank. All ranks call it; one with a
 * negative color gets group 0. */
int gompi_split(gompi_group parent, int32_t color, int32_t key, gompi_group *group,
                gompi_work *work);

/* Makes a working group of the ranks of parent that are still alive, less the count in exclude.
 * All of them call it, with the same exclude, before they close parent. If some cannot reach each
 * other, the group is the largest in which all can, and the rest get GOMPI_ERR_PEER_LOST. */
int gompi_shrink(gompi_group parent, const int32_t *exclude, int32_t count, gompi_group *group,
                 gompi_work *work);

/* Is gompi_shrink, but fails with GOMPI_ERR_PEER_LOST if fewer than size ranks are left. If size is
 * more than half of the job, a network that splits leaves a group on at most one side. */
int gompi_shrink_at_least(gompi_group parent, int32_t size, const int32_t *exclude, int32_t count,
                          gompi_group *group, gompi_work *work);

/* Waits for count processes to call gompi_join, and makes a group of them and the ranks of parent.
 * All ranks call it. parent stays open, and is still usable if no newcomers come in time. options
 * may be NULL; only its address, its secret and its timeout, for this wait, are used. */
int gompi_grow(gompi_group parent, int32_t count, const gompi_options *options, gompi_group *group,
               gompi_work *work);

/* Waits for a running group to call gompi_grow, and gives the grown group. The address may be that
 * of any of its hosts. In gompi_ranks this process gets the number of the rank that it asks for if
 * that is free, or else the lowest free one. options may be NULL. */
int gompi_join(const gompi_options *options, gompi_group *group, gompi_work *work);

/* Takes a free VCI: calls on *group are independent of all other VCIs, and those on device
 * buffers run in the order of stream. All ranks reserve and close in the same order. Closing
 * *group returns the VCI, and does not wait for its calls in flight. */
int gompi_reserve(gompi_group parent, void *stream, gompi_group *group);

/* Finishes the calls in flight, sends included, and releases the group. It returns the group's
 * failure if that affected a call on device buffers or has not been reported yet. The loss of a
 * rank that no call needed is not reported. The handle is always stale afterwards. */
int gompi_close(gompi_group group, gompi_work *work);

/* Fails every call in flight and all later ones, without waiting for peers. On return no host
 * buffer is in use. The group still needs gompi_close. Every rank's error shows reason, which may
 * be NULL. */
int gompi_abort(gompi_group group, const char *reason);

/* Closes every open group, and aborts those that take more than five seconds. exit() does this
 * too; call it earlier if buffers in flight will be gone by then. */
int gompi_close_all(void);

/* Changes how long this rank waits for a late peer, on all of the group's VCIs and for the calls in
 * flight too. timeout_ms is at least 1. Nothing is sent: the first rank whose own timeout passes
 * fails the group. Groups that are made from this one afterwards start with the new value. */
int gompi_set_timeout(gompi_group group, int64_t timeout_ms);

int gompi_rank(gompi_group group, int32_t *rank);
int gompi_size(gompi_group group, int32_t *size);

/* Gives each rank's number in the group from gompi_init, or in its job_ranks. capacity is at
 * least the size. */
int gompi_ranks(gompi_group group, int32_t *ranks, int32_t capacity);

/* Returns the failure that ended the group, or GOMPI_OK. */
int gompi_group_error(gompi_group group);

/* Gives this rank's counters and its current and last operations. Release *json with free(). */
int gompi_status(gompi_group group, char **json);

/* ---- Operations ---- */

enum gompi_type {
  GOMPI_BOOL = 1,
  GOMPI_INT8 = 2,
  GOMPI_UINT8 = 3, /* also for moving elements of any other type: see type_name */
  GOMPI_INT16 = 4,
  GOMPI_UINT16 = 5,
  GOMPI_INT32 = 6,
  GOMPI_UINT32 = 7,
  GOMPI_INT64 = 8,
  GOMPI_UINT64 = 9,
  GOMPI_FLOAT16 = 10,
  GOMPI_BFLOAT16 = 11,
  GOMPI_FLOAT32 = 12,
  GOMPI_FLOAT64 = 13,
  GOMPI_COMPLEX64 = 14,
  GOMPI_COMPLEX128 = 15,
  GOMPI_FLOAT8_E4M3 = 16, /* the "fn" variant: no infinities */
  GOMPI_FLOAT8_E5M2 = 17,
  GOMPI_JOINED = -1 /* see gompi_buffer */
};

enum gompi_op {
  GOMPI_SUM = 1,
  GOMPI_PRODUCT = 2,
  GOMPI_MIN = 3,
  GOMPI_MAX = 4,
  GOMPI_AVG = 5,
  GOMPI_PREMUL_SUM = 6, /* multiplies each contribution by gompi_call.scale first */
  GOMPI_BAND = 7,
  GOMPI_BOR = 8,
  GOMPI_BXOR = 9
};

/* The table gives the number of elements in each buffer, for n ranks. A buffer that only the root
 * needs is ignored on other ranks. Any overlap other than the in-place form is refused.
 *                                in             out            in place */
enum gompi_kind {
  GOMPI_BARRIER = 1,
  GOMPI_ALL_REDUCE = 2,        /* k              k              leave out zero */
  GOMPI_REDUCE = 3,            /* k              k, root only   leave out zero */
  GOMPI_BROADCAST = 4,         /* k, root only   k              leave out zero */
  GOMPI_ALL_GATHER = 5,        /* k              n*k            in is the rank's block of out */
  GOMPI_REDUCE_SCATTER = 6,    /* n*k            k              out is the rank's block of in */
  GOMPI_ALL_TO_ALL = 7,        /* n*k            n*k            leave out zero */
  GOMPI_GATHER = 8,            /* k              n*k, root only in is the root's block of out */
  GOMPI_SCATTER = 9,           /* n*k, root only k              out is the root's block of in */
  GOMPI_SEND = 10,             /* k */
  GOMPI_RECV = 11,             /*                k or more */
  /* Rank r gets the reduction of ranks 0 to r, or of those below r; rank 0 then writes nothing. */
  GOMPI_SCAN = 12,             /* k              k              leave out zero */
  GOMPI_EXCLUSIVE_SCAN = 13,   /* k              k              leave out zero */
  /* It finishes only once its message has been received. */
  GOMPI_SYNC_SEND = 14,        /* k */
  /* A probe waits for a message that no receive has matched, and its work describes that message.
   * A matched probe also sets it aside, for the receive whose tag is the work's claim. */
  GOMPI_PROBE = 15,
  GOMPI_MATCHED_PROBE = 16
};

/* As the peer and the tag of a receive or a probe: whichever a message has. */
#define GOMPI_ANY_RANK (-1)
#define GOMPI_ANY_TAG (-2)

/* count elements at data, in host or CUDA memory: gompi asks the driver which, if one is loaded.
 * All zero is no buffer.
 *
 * With type GOMPI_JOINED, data points to count gompi_buffers of one type and memory kind, which
 * act as one, end to end. This is the coalesced form of every operation. */
typedef struct gompi_buffer {
  void *data;
  int64_t count;
  int32_t type; /* a gompi_type */
} gompi_buffer;

/* Divides a buffer into uneven blocks, by giving the number of elements for each rank. */
typedef struct gompi_counts {
  const int64_t *values;
  int64_t length;
} gompi_counts;

/* Any operation. gompi copies the struct, and its lists and text, before it returns. */
typedef struct gompi_call {
  uint32_t struct_size;
  int32_t kind;      /* a gompi_kind */
  int32_t op;        /* a gompi_op, for reductions */
  int32_t root;      /* of reduce, broadcast, gather and scatter */
  void *stream;      /* CUstream or cudaStream_t that orders device buffers; see gompi_reserve */
  gompi_buffer in, out;
  double scale;      /* of GOMPI_PREMUL_SUM, the same on all ranks */
  int32_t peer, tag; /* of send, receive and probe; a send's tag is not negative */
  /* All-gather and gather take out_counts, reduce-scatter and scatter take in_counts, the same on
   * all ranks. All-to-all takes both or neither. */
  gompi_counts in_counts, out_counts;
  /* If GOMPI_UINT8 buffers hold elements of a type that gompi lacks, this may name the type. It is
   * compared between ranks like a gompi_type. Otherwise it is NULL. */
  const char *type_name;
} gompi_call;

/* Runs a call and returns when it has finished. If all its buffers are on a device it returns
 * once the call is enqueued, and a later failure is reported by the next call. */
int gompi_do(gompi_group group, const gompi_call *call);

/* Begins a call, which finishes without further help. Its buffers are gompi's until then.
 * A collective on device buffers holds up later work on its stream. A send or a receive does
 * not: see gompi_work_order. */
int gompi_start(gompi_group group, const gompi_call *call, gompi_work *work);

/* Acts as gompi_do, but blocks for at most about patience_ms. *work is 0 if gompi_do would have
 * returned by then, and otherwise it is the call in flight. A probe, or a receive with
 * GOMPI_ANY_RANK or GOMPI_ANY_TAG, always gives a work. The exception is a probe with a patience of
 * 0, which only looks: it gives none if no message has come. */
int gompi_try(gompi_group group, const gompi_call *call, int32_t patience_ms, gompi_work *work);

/* Short forms of gompi_do, in place and on the default stream. */
int gompi_barrier(gompi_group group);
int gompi_all_reduce(gompi_group group, void *data, int64_t count, int32_t type, int32_t op);
int gompi_broadcast(gompi_group group, void *data, int64_t count, int32_t type, int32_t root);

/* Enqueues out = in * factor on stream, for device buffers of integers or real floats. out may be
 * in. factor is one element of their type: on the host it is read now, and on the device when the
 * stream gets there. No peer takes part, so before a GOMPI_SUM each rank can have its own factor. */
int gompi_scale(gompi_group group, const gompi_buffer *out, const gompi_buffer *in,
                const gompi_buffer *factor, void *stream);

/* ---- Work ---- */

/* Blocks until the work has finished, on the device too, and returns how it ended. */
int gompi_work_wait(gompi_work work);

/* The same, but returns GOMPI_PENDING after about timeout_ms. The work stays in flight. */
int gompi_work_wait_for(gompi_work work, int32_t timeout_ms);

/* Returns GOMPI_PENDING, or GOMPI_OK if the work has finished, whether well or not. */
int gompi_work_poll(gompi_work work);

/* Ends the work at once and returns how it ended; its host buffers are no longer in use.
 * A call cannot be taken back from the peers, so this aborts the group, unless the work had
 * finished or is a receive into host memory that no message has matched. */
int gompi_work_cancel(gompi_work work);

/* Ends a probe, or a receive into host memory, that no message has matched, and says whether it did.
 * The work has then ended with GOMPI_ERR_ABORTED. Any other call just goes on. */
int gompi_work_withdraw(gompi_work work, int32_t *withdrawn);

/* Makes later work on a CUDA stream wait for a call on device buffers. The host does not wait. */
int gompi_work_order(gompi_work work, void *stream);

/* These describe the message of a receive or a probe, or return GOMPI_PENDING. The count is of the
 * receive's elements, and for a probe of bytes. Only a matched probe has a claim. */
int gompi_work_source(gompi_work work, int32_t *rank);
int gompi_work_count(gompi_work work, int64_t *count);
int gompi_work_tag(gompi_work work, int32_t *tag);
int gompi_work_claim(gompi_work work, int32_t *tag);

/* Hands over the group that a finished work made. A second call gives 0. */
int gompi_work_group(gompi_work work, gompi_group *group);

/* Releases the handle; every work needs this once. What is in flight goes on, and still uses its
 * buffers. A group that was not handed over is closed. */
int gompi_work_free(gompi_work work);

#ifdef __cplusplus
}
#endif

#endif
