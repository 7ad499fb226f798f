// A reliable, unconnected endpoint with all that it needs: a domain, addresses, a completion queue and registered memory.
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>

#include "bridge.h"

#define STEP(name, call)           \
  do {                             \
    e->step = name;                \
    int result = (call);           \
    if (result < 0) return result; \
  } while (0)

#define CLOSE(object) ((object) ? (object)->fid.ops->close(&(object)->fid) : 0)

static int bind_to(struct ofi_fid *object, struct ofi_fid *other, uint64_t flags) { return object->ops->bind(object, other, flags); }

static int enable(struct ofi_fid *object) { return object->ops->control(object, OFI_ENABLE, NULL); }

// Some providers have nothing to sleep on, and refuse a queue that asks for it.
static int open_queue(struct ofi_endpoint *e) {
  struct ofi_cq_attr attributes = {.size = e->operations, .format = OFI_CQ_FORMAT_MSG, .wait_obj = OFI_WAIT_FD};
  if (e->domain->ops->cq_open(e->domain, &attributes, &e->cq, NULL) == 0) {
    if (e->cq->fid.ops->control(&e->cq->fid, OFI_GETWAIT, &e->wait_fd) < 0) e->wait_fd = -1;
    return 0;
  }
  e->cq = NULL;
  e->wait_fd = -1;
  attributes.wait_obj = OFI_WAIT_NONE;
  return e->domain->ops->cq_open(e->domain, &attributes, &e->cq, NULL);
}

// A CUDA call may block while a stream is parked. Providers that make none do not know the option.
static void forbid_cuda(struct ofi_endpoint *e) {
  bool permitted = false;
  e->ep->ops->setopt(&e->ep->fid, OFI_OPT_ENDPOINT, OFI_OPT_CUDA_API_PERMITTED, &permitted, sizeof permitted);
}

int ofi_open(struct ofi_endpoint *e, struct ofi_info *info, int peers, int operations, void *memory, size_t bytes) {
  struct ofi_av_attr addresses = {.type = info->domain_attr->av_type, .count = peers};
  e->operations = operations;
  e->name_bytes = sizeof e->name;
  STEP("calloc", (e->contexts = calloc(operations, sizeof *e->contexts)) ? 0 : -ENOMEM);
  STEP("fi_fabric", ofi_fabric(info, &e->fabric));
  STEP("fi_domain", e->fabric->ops->domain(e->fabric, info, &e->domain, NULL));
  STEP("fi_av_open", e->domain->ops->av_open(e->domain, &addresses, &e->av, NULL));
  STEP("fi_cq_open", open_queue(e));
  STEP("fi_endpoint", e->domain->ops->endpoint(e->domain, info, &e->ep, NULL));
  forbid_cuda(e);
  STEP("fi_ep_bind", bind_to(&e->ep->fid, &e->av->fid, 0));
  STEP("fi_ep_bind", bind_to(&e->ep->fid, &e->cq->fid, OFI_SEND | OFI_RECV));
  STEP("fi_enable", enable(&e->ep->fid));
  STEP("fi_getname", e->ep->cm->getname(&e->ep->fid, e->name, &e->name_bytes));
  STEP("fi_mr_reg", e->domain->mr->reg(&e->domain->fid, memory, bytes, OFI_SEND | OFI_RECV, 0, 0, 0, &e->mr, NULL));
  if (info->domain_attr->mr_mode & OFI_MR_ENDPOINT) {
    STEP("fi_mr_bind", bind_to(&e->mr->fid, &e->ep->fid, 0));
    STEP("fi_mr_enable", enable(&e->mr->fid));
  }
  return 0;
}

int ofi_insert(struct ofi_endpoint *e, const void *name, uint64_t *address) {
  int inserted = e->av->ops->insert(e->av, name, 1, address, 0, NULL);
  return inserted == 0 ? -EADDRNOTAVAIL : inserted;
}

int ofi_send(struct ofi_endpoint *e, int operation, void *data, size_t bytes, uint64_t to, uint64_t tag) {
  return e->ep->tagged->send(e->ep, data, bytes, e->mr->mem_desc, to, tag, &e->contexts[operation]);
}

int ofi_receive(struct ofi_endpoint *e, int operation, void *into, size_t bytes, uint64_t tag) {
  return e->ep->tagged->recv(e->ep, into, bytes, e->mr->mem_desc, OFI_ADDR_UNSPEC, tag, 0, &e->contexts[operation]);
}

void ofi_cancel(struct ofi_endpoint *e, int operation) { e->ep->ops->cancel(&e->ep->fid, &e->contexts[operation]); }

static struct ofi_completion completion(struct ofi_endpoint *e, void *context, int result) {
  uintptr_t index = ((uintptr_t)context - (uintptr_t)e->contexts) / sizeof *e->contexts;
  return (struct ofi_completion){index < (uintptr_t)e->operations ? (int)index : -1, result};
}

int ofi_poll(struct ofi_endpoint *e) {
  struct ofi_cq_msg_entry entries[OFI_BATCH];
  struct ofi_cq_err_entry failure = {0};
  ssize_t count = e->cq->ops->read(e->cq, entries, OFI_BATCH);
  if (count == -OFI_EAVAIL && (count = e->cq->ops->readerr(e->cq, &failure, 0)) > 0) {
    e->completions[0] = completion(e, failure.op_context, failure.err ? -abs(failure.err) : -OFI_EOTHER);
    return 1;
  }
  if (count == -EAGAIN || count == -EINTR) return 0;
  if (count < 0) {
    e->completions[0] = completion(e, NULL, count);
    return 1;
  }
  // The length is undefined for a send.
  for (int i = 0; i < count; i++) e->completions[i] = completion(e, entries[i].op_context, entries[i].len & INT32_MAX);
  return count;
}

int ofi_trywait(struct ofi_endpoint *e) {
  struct ofi_fid *queue = &e->cq->fid;
  return e->fabric->ops->trywait(e->fabric, &queue, 1);
}

// Closing the endpoint first ends its operations. A provider that binds memory to it wants the other order.
int ofi_close(struct ofi_endpoint *e) {
  int closed = CLOSE(e->ep);
  if (closed == -EBUSY) {
    STEP("fi_close", CLOSE(e->mr));
    e->mr = NULL;
    closed = CLOSE(e->ep);
  }
  STEP("fi_close", closed);
  STEP("fi_close", CLOSE(e->mr));
  STEP("fi_close", CLOSE(e->cq));
  STEP("fi_close", CLOSE(e->av));
  // After an interrupted transfer, rxm keeps a registration of its own, and with it the domain.
  if (CLOSE(e->domain) == 0) STEP("fi_close", CLOSE(e->fabric));
  free(e->contexts);
  return 0;
}
