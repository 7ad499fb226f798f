/* The types and numbers of NCCL's interface that the stand-in uses. A struct ends at the last field
 * that is needed. tests/python/nccl/test_interface.py compares all of this with NVIDIA's header. */
#ifndef GOMPI_NCCL_ABI_H
#define GOMPI_NCCL_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NCCL_VERSION_CODE 23203
#define NCCL_API_MAGIC 0xcafebeef
#define NCCL_CONFIG_UNDEF_INT (-0x7fffffff - 1)
#define NCCL_SPLIT_NOCOLOR (-1)
#define NCCL_SHRINK_ABORT 1

typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;
typedef struct ncclComm *ncclComm_t;
typedef struct ncclWindow_vidmem *ncclWindow_t;

typedef struct {
  char internal[128];
} ncclUniqueId;

typedef enum {
  ncclSuccess, ncclUnhandledCudaError, ncclSystemError, ncclInternalError, ncclInvalidArgument,
  ncclInvalidUsage, ncclRemoteError, ncclInProgress, ncclTimeout, ncclNumResults
} ncclResult_t;

typedef enum {
  ncclInt8, ncclUint8, ncclInt32, ncclUint32, ncclInt64, ncclUint64, ncclFloat16, ncclFloat32,
  ncclFloat64, ncclBfloat16, ncclFloat8e4m3, ncclFloat8e5m2, ncclNumTypes
} ncclDataType_t;

typedef enum { ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg, ncclNumOps } ncclRedOp_t;
typedef enum { ncclScalarDevice, ncclScalarHostImmediate } ncclScalarResidence_t;
typedef enum { NCCL_ENCRYPTION_MODE_NONE } ncclEncryptionMode_t;

/* Each struct begins with its size in the caller's version of NCCL. */
#define VERSIONED \
  size_t size;    \
  unsigned magic, version

typedef struct {
  VERSIONED;
  int blocking;
} ncclConfig_t;

typedef struct {
  VERSIONED;
  uint64_t tuning[6];
  cudaEvent_t launchCompletionEvent;
} ncclCollConfig_t;

typedef struct {
  VERSIONED;
  int mode;
} ncclEncryptionConfig_t;

typedef struct {
  VERSIONED;
} ncclSimInfo_t;

typedef struct {
  VERSIONED;
  int rank, nRanks, cudaDev, nvmlDev;
  bool deviceApiSupport, multimemSupport;
  int ginType, nLsaTeams;
} ncclCommProperties_t;

typedef struct {
  int nRanks, rank, stride;
} ncclTeam_t;

#endif
