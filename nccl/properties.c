/* Tells callers that no rank can address another's memory, so that they keep to the collectives. */
#include <string.h>

#include "stand_in.h"

EXPORT(ncclCommQueryProperties, ncclComm_t comm, ncclCommProperties_t *properties) {
  TRY(check_ready(__func__, comm));
  REQUIRE(properties);
  CHECK_MAGIC(properties);
  const size_t head = offsetof(ncclCommProperties_t, rank);
  if (properties->size < head) return fail(ncclInvalidArgument, "%s: properties has a size of %zu", __func__, properties->size);
  const ncclCommProperties_t known = {
      .rank = comm->rank, .nRanks = comm->size, .cudaDev = comm->device.ordinal, .nvmlDev = -1, .nLsaTeams = comm->size};
  const size_t shared = properties->size < sizeof known ? properties->size : sizeof known;
  memset((char *)properties + head, 0, properties->size - head);
  memcpy((char *)properties + head, (const char *)&known + head, shared - head);
  return ncclSuccess;
}

static ncclTeam_t everyone(const char *function, ncclComm_t comm) {
  return check_ready(function, comm) ? (ncclTeam_t){0} : (ncclTeam_t){comm->size, comm->rank, 1};
}

static ncclTeam_t alone(const char *function, ncclComm_t comm) {
  return check_ready(function, comm) ? (ncclTeam_t){0} : (ncclTeam_t){1, 0, 1};
}

EXPORT_AS(ncclTeam_t, ncclTeamWorld, ncclComm_t comm) { return everyone(__func__, comm); }
EXPORT_AS(ncclTeam_t, ncclTeamRail, ncclComm_t comm) { return everyone(__func__, comm); }
EXPORT_AS(ncclTeam_t, ncclTeamLsa, ncclComm_t comm) { return alone(__func__, comm); }
EXPORT_AS(ncclTeam_t, ncclTeamCft, ncclComm_t comm) { return alone(__func__, comm); }
EXPORT_AS(ncclTeam_t, ncclTeamCftMultimem, ncclComm_t comm) { return alone(__func__, comm); }

EXPORT_AS(int, ncclTeamRankToWorld, ncclComm_t comm, ncclTeam_t team, int rank) {
  return check_ready(__func__, comm) ? -1 : comm->rank + (rank - team.rank) * team.stride;
}

EXPORT_AS(int, ncclTeamRankToLsa, ncclComm_t comm, ncclTeam_t team, int rank) {
  return check_ready(__func__, comm) || rank != team.rank ? -1 : 0;
}
