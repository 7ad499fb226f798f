// What the Go side of this package calls. A negative result is one of libfabric's error numbers.
#pragma once

#include "abi.h"

enum { OFI_BATCH = 32, OFI_NAME_BYTES = 256 };

struct ofi_completion {
  int32_t operation; // It is -1 for an error that belongs to no operation.
  int32_t result;    // It is an error, or else for a receive the bytes that came.
};

struct ofi_endpoint {
  struct ofi_fabric *fabric;
  struct ofi_domain *domain;
  struct ofi_av *av;
  struct ofi_cq *cq;
  struct ofi_ep *ep;
  struct ofi_mr *mr;
  int wait_fd;      // It is -1 if the provider can only be polled.
  const char *step; // The call at which ofi_open failed.
  size_t name_bytes;
  char name[OFI_NAME_BYTES];
  struct ofi_completion completions[OFI_BATCH];
  int operations;
  struct ofi_context2 *contexts;
};

// ofi_load gives NULL, or why the library cannot be used.
const char *ofi_load(void);
uint32_t ofi_version(void);
const char *ofi_strerror(int error);
int ofi_query(const char *provider, struct ofi_info **list);
int ofi_fabric(struct ofi_info *, struct ofi_fabric **);

// These bracket whatever may install signal handlers. Only one thread may be between them.
void ofi_save_signals(void);
void ofi_restore_signals(void);

int ofi_open(struct ofi_endpoint *, struct ofi_info *, int peers, int operations, void *memory, size_t bytes);
int ofi_insert(struct ofi_endpoint *, const void *name, uint64_t *address);
int ofi_send(struct ofi_endpoint *, int operation, void *data, size_t bytes, uint64_t to, uint64_t tag);
int ofi_receive(struct ofi_endpoint *, int operation, void *into, size_t bytes, uint64_t tag);
void ofi_cancel(struct ofi_endpoint *, int operation);
int ofi_poll(struct ofi_endpoint *);
int ofi_trywait(struct ofi_endpoint *);
int ofi_close(struct ofi_endpoint *);
