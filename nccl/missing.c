/* What the stand-in lacks. The names must exist, or programs that merely mention them would not load.
 * The functions read no argument, so they declare none. */
#include "stand_in.h"

static ncclResult_t refuse(const char *function, const char *feature) {
  return note_in_group(fail(ncclInvalidUsage, "%s: the stand-in for NCCL lacks %s", function, feature));
}

#define LACKS(name, feature) \
  EXPORT(name, void) { return refuse(#name, feature); }

#define GROWING "growing a communicator; make a new one"
LACKS(ncclCommGetUniqueId, GROWING)
LACKS(ncclCommGrow, GROWING)

#define SUSPENDING "suspending a communicator, and the accounts of its memory"
LACKS(ncclCommSuspend, SUSPENDING)
LACKS(ncclCommResume, SUSPENDING)
LACKS(ncclCommMemStats, SUSPENDING)

#define ONE_SIDED "one-sided operations"
LACKS(ncclPutSignal, ONE_SIDED)
LACKS(ncclSignal, ONE_SIDED)
LACKS(ncclWaitSignal, ONE_SIDED)

#define WINDOWS "symmetric memory"
LACKS(ncclWinGetUserPtr, WINDOWS)
LACKS(ncclGetPeerDevicePointer, WINDOWS)
LACKS(ncclGetLsaDevicePointer, WINDOWS)
LACKS(ncclGetMultimemDevicePointer, WINDOWS)
LACKS(ncclGetLsaMultimemDevicePointer, WINDOWS)
LACKS(ncclGetPeerDeviceLeInfo, WINDOWS)
LACKS(ncclGetMultimemDeviceLeInfo, WINDOWS)
LACKS(ncclGetCftDeviceLeInfo, WINDOWS)

#define DEVICE_API "the device API"
LACKS(ncclDevCommCreate, DEVICE_API)
LACKS(ncclDevCommDestroy, DEVICE_API)
LACKS(ncclLsaBarrierCreateRequirement, DEVICE_API)
LACKS(ncclGinBarrierCreateRequirement, DEVICE_API)
LACKS(ncclGinInboxA2ACreateRequirement, DEVICE_API)
LACKS(ncclGinOutboxCreateRequirement, DEVICE_API)
LACKS(ncclLLA2ACreateRequirement, DEVICE_API)
EXPORT_AS(int, ncclLLA2ACalcSlots, void) { return refuse(__func__, DEVICE_API), 0; }

#define PARAMETERS "NCCL's parameters; gompi has settings of its own"
LACKS(ncclParamBind, PARAMETERS)
LACKS(ncclParamGet, PARAMETERS)
LACKS(ncclParamGetI8, PARAMETERS)
LACKS(ncclParamGetI16, PARAMETERS)
LACKS(ncclParamGetI32, PARAMETERS)
LACKS(ncclParamGetI64, PARAMETERS)
LACKS(ncclParamGetU8, PARAMETERS)
LACKS(ncclParamGetU16, PARAMETERS)
LACKS(ncclParamGetU32, PARAMETERS)
LACKS(ncclParamGetU64, PARAMETERS)
LACKS(ncclParamGetStr, PARAMETERS)
LACKS(ncclParamGetParameter, PARAMETERS)
LACKS(ncclParamGetAllParameterKeys, PARAMETERS)
EXPORT_AS(void, ncclParamDumpAll, void) { refuse(__func__, PARAMETERS); }

/* These would read NCCL_DEBUG again, which gompi does not use. */
EXPORT_AS(void, ncclResetDebugInit, void) {}
EXPORT_AS(void, ncclResetDebugInitInternal, void) {}

EXPORT(ncclSetEncryption, const ncclEncryptionConfig_t *config) {
  REQUIRE(config);
  CHECK_MAGIC(config);
  if (config->mode == NCCL_ENCRYPTION_MODE_NONE) return ncclSuccess;
  return refuse(__func__, "keys given in code; set GOMPI_ENCRYPT=on and GOMPI_SECRET");
}
