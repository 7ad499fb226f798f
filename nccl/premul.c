/* PreMulSum. Each rank may have a factor of its own, which gompi's operator does not allow. So a rank
 * scales its input first, and the ranks sum the products. An all-reduce keeps them in its output.
 * The other reductions have no such room on every rank, and go through scratch memory in pieces. */
#include <stdlib.h>
#include <string.h>

#include "stand_in.h"

enum { SCRATCH_BYTES = 16 << 20 };

/* Each stream has its own, so that the stream alone orders its uses. */
struct scratch {
  cudaStream_t stream;
  char *memory;
  struct scratch *next;
};

EXPORT(ncclRedOpCreatePreMulSum, ncclRedOp_t *op, void *scalar, ncclDataType_t type, ncclScalarResidence_t residence, ncclComm_t comm) {
  struct element element;
  TRY(check_ready(__func__, comm));
  TRY(find_element(__func__, type, &element));
  REQUIRE(op);
  REQUIRE(scalar);
  struct factor factor = {.type = element.type};
  if (residence == ncclScalarHostImmediate && !is_device_memory(scalar)) {
    memcpy(&factor.bits, scalar, element.bytes);
  } else if (residence == ncclScalarDevice && is_device_memory(scalar)) {
    factor.on_device = scalar;
  } else {
    return fail(ncclInvalidArgument, "%s: the scalar is not in the memory that residence %d names", __func__, (int)residence);
  }
  size_t index = 0;
  while (index < comm->factor_count && comm->factors[index].type) index++;
  if (index == comm->factor_count) {
    struct factor *factors = realloc(comm->factors, (index + 1) * sizeof *factors);
    if (!factors) return out_of_memory();
    comm->factors = factors, comm->factor_count++;
  }
  comm->factors[index] = factor;
  *op = ncclNumOps + index;
  return ncclSuccess;
}

static ncclResult_t find_factor(const char *function, ncclComm_t comm, ncclRedOp_t op, struct factor **factor) {
  const size_t index = (size_t)op - ncclNumOps;
  if (index >= comm->factor_count || !comm->factors[index].type) {
    return fail(ncclInvalidArgument, "%s: operator %d is not one that was created on this communicator", function, (int)op);
  }
  *factor = &comm->factors[index];
  return ncclSuccess;
}

EXPORT(ncclRedOpDestroy, ncclRedOp_t op, ncclComm_t comm) {
  struct factor *factor;
  TRY(check_comm(__func__, comm));
  TRY(find_factor(__func__, comm, op, &factor));
  factor->type = 0;
  return ncclSuccess;
}

static ncclResult_t find_scratch(ncclComm_t comm, cudaStream_t stream, char **memory) {
  struct scratch *scratch = comm->scratch;
  while (scratch && scratch->stream != stream) scratch = scratch->next;
  if (!scratch) {
    if (!(scratch = malloc(sizeof *scratch))) return out_of_memory();
    *scratch = (struct scratch){stream, NULL, comm->scratch};
    comm->scratch = scratch;
  }
  if (!scratch->memory) TRY(device_allocate(comm->device, SCRATCH_BYTES, (void **)&scratch->memory));
  *memory = scratch->memory;
  return ncclSuccess;
}

static ncclResult_t submit_scale(const struct step *sum, struct factor factor, void *to, void *from, int64_t count) {
  const gompi_call call = {.stream = sum->call.stream, .in = {from, count, factor.type}, .out = {to, count, factor.type}};
  return submit(&(struct step){SCALE, .comm = sum->comm, .call = call, .factor = factor});
}

static ncclResult_t submit_in_pieces(const struct step *sum, struct factor factor, size_t width) {
  char *scratch, *const in = sum->call.in.data, *const out = sum->call.out.data;
  TRY(find_scratch(sum->comm, sum->call.stream, &scratch));
  const int64_t blocks = sum->call.kind == GOMPI_REDUCE_SCATTER ? sum->comm->size : 1;
  const int64_t block = sum->call.in.count / blocks, most = (SCRATCH_BYTES / blocks & ~15) / width;
  for (int64_t first = 0; first < block; first += most) {
    const int64_t count = block - first < most ? block - first : most;
    if (count == block) TRY(submit_scale(sum, factor, scratch, in, blocks * block));
    for (int64_t i = 0; count < block && i < blocks; i++) {
      TRY(submit_scale(sum, factor, scratch + i * count * width, in + (i * block + first) * width, count));
    }
    struct step piece = *sum;
    piece.call.in = (gompi_buffer){scratch, blocks * count, factor.type};
    if (out) piece.call.out = (gompi_buffer){out + first * width, count, factor.type};
    TRY(submit(&piece));
  }
  return ncclSuccess;
}

ncclResult_t submit_premultiplied(const char *function, struct step *sum, ncclRedOp_t op, size_t width) {
  struct factor *factor;
  TRY(find_factor(function, sum->comm, op, &factor));
  if (factor->type != sum->call.in.type) return fail(ncclInvalidArgument, "%s: the operator was created for another data type", function);
  sum->call.op = GOMPI_SUM;
  if (sum->call.kind != GOMPI_ALL_REDUCE) return submit_in_pieces(sum, *factor, width);
  TRY(submit_scale(sum, *factor, sum->call.out.data, sum->call.in.data, sum->call.in.count));
  sum->call.in = sum->call.out;
  return submit(sum);
}

ncclResult_t release_factors(ncclComm_t comm) {
  free(comm->factors);
  comm->factors = NULL, comm->factor_count = 0;
  while (comm->scratch) {
    const struct scratch first = *comm->scratch;
    free(comm->scratch);
    comm->scratch = first.next;
    if (first.memory) TRY(device_free(first.memory));
  }
  return ncclSuccess;
}
