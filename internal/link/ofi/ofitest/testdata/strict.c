// A libfabric.so.1 whose one provider, "strict", demands all that efa, cxi and verbs demand, and
// uses every freedom that libfabric gives. It aborts the process at the first breach.
//
// This file is the library and its objects, and messages.c moves the data.
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../libfabric/abi.h"

#define DEMAND(condition, what) ((condition) ? (void)0 : (fprintf(stderr, "the strict provider demands %s\n", what), abort()))

enum { QUEUE = 96, NAME = 32, MR_MODE = OFI_MR_LOCAL | OFI_MR_VIRT_ADDR | OFI_MR_ALLOCATED | OFI_MR_PROV_KEY | OFI_MR_ENDPOINT };
static const uint64_t TAG_BITS = (UINT64_C(1) << 48) - 1;

struct operation {
  enum { FREE, RECEIVING, SENDING, AWAITING_PEER, COMPLETE } state;
  struct ofi_context2 *context;
  char *memory, path[512];
  size_t bytes;
  uint64_t tag, peer;
  int error;
};

// A fabric has one of each object here.
struct objects {
  struct ofi_fabric fabric;
  struct ofi_domain domain;
  struct ofi_av av;
  struct ofi_cq cq;
  struct ofi_ep ep;
  struct ofi_mr mr;
  int open, bound, peers, most_peers;
  bool cuda_forbidden, enabled, mr_bound, in_use;
  char name[NAME], (*names)[NAME], *registered;
  size_t registered_bytes;
  unsigned seed, serial;
  struct operation operations[2 * QUEUE], *failed;
};

#define OBJECTS(pointer, member) ((struct objects *)((char *)(pointer) - offsetof(struct objects, member)))

static bool is(const char *variable, const char *value) { return getenv(variable) && !strcmp(getenv(variable), value); }

#include "messages.c"

// An object's first word leads to all the others.
static struct objects *all(struct ofi_fid *fid) { return (struct objects *)fid->unused[0]; }

static int close_object(struct ofi_fid *fid) {
  struct objects *o = all(fid);
  if (fid == &o->ep.fid && o->mr_bound) return -EBUSY;
  if (fid == &o->mr.fid) {
    for (int i = 0; i < 2 * QUEUE; i++) DEMAND(o->operations[i].state != RECEIVING, "that no receive outlives its memory region");
    o->mr_bound = false;
  }
  if (fid == &o->ep.fid) o->enabled = false;
  DEMAND(!o->enabled || fid == &o->mr.fid, "that an endpoint is closed before what it is bound to");
  if (--o->open, fid == &o->fabric.fid) {
    DEMAND(o->open == 0, "that the fabric is closed last");
    free(o->names);
    free(o);
  }
  return 0;
}

static int bind_object(struct ofi_fid *fid, struct ofi_fid *to, uint64_t flags) {
  struct objects *o = all(fid);
  DEMAND(o->enabled == (fid == &o->mr.fid), "that queues are bound before fi_enable, and memory after it");
  if (o->enabled) o->mr_bound = to == &o->ep.fid;
  o->bound += to == &o->av.fid || (to == &o->cq.fid && flags == (OFI_SEND | OFI_RECV));
  return 0;
}

static void end_process(int number) { _exit(100 + number); }

__attribute__((constructor)) static void take_signals(void) {
  signal(SIGINT, end_process);
  signal(SIGSEGV, end_process);
  signal(SIGTERM, end_process);
}

static int control(struct ofi_fid *fid, int command, void *argument) {
  struct objects *o = all(fid);
  if (command != OFI_ENABLE) return -ENOSYS;
  if (fid == &o->mr.fid) {
    DEMAND(o->mr_bound, "that memory is bound to the endpoint before it is enabled");
    o->mr.mem_desc = &o->mr;
    return 0;
  }
  DEMAND(o->bound == 2, "an address vector and a completion queue");
  DEMAND(o->cuda_forbidden, "to be forbidden CUDA calls");
  char path[512];
  snprintf(o->name, NAME, "%d-%lx", getpid(), (unsigned long)o ^ (unsigned long)random() << 32);
  mailbox(path, o->name);
  take_signals();
  o->enabled = mkdir(path, 0700) == 0;
  return o->enabled ? 0 : -errno;
}

static struct ofi_fid open_object(struct objects *o) {
  static struct ofi_ops ops = {.close = close_object, .bind = bind_object, .control = control};
  o->open++;
  return (struct ofi_fid){{(size_t)o}, &ops};
}

static int setopt(struct ofi_fid *fid, int level, int option, const void *value, size_t bytes) {
  all(fid)->cuda_forbidden = level == OFI_OPT_ENDPOINT && option == OFI_OPT_CUDA_API_PERMITTED && bytes == 1 && !*(bool *)value;
  return 0;
}

static int getname(struct ofi_fid *fid, void *name, size_t *bytes) {
  DEMAND(all(fid)->enabled && *bytes >= NAME, "an enabled endpoint, and room for its name");
  memcpy(name, all(fid)->name, *bytes = NAME);
  return 0;
}

// Addresses are not indexes, as with FI_AV_MAP.
static int insert(struct ofi_av *av, const void *name, size_t count, uint64_t *address, uint64_t flags, void *context) {
  struct objects *o = OBJECTS(av, av);
  DEMAND(o->peers < o->most_peers, "the real number of peers");
  *address = (uint64_t)memcpy(o->names[o->peers++], name, NAME);
  return 1;
}

static int reg(struct ofi_fid *fid, const void *memory, size_t bytes, uint64_t access, uint64_t offset, uint64_t key, uint64_t flags,
               struct ofi_mr **mr, void *context) {
  struct objects *o = all(fid);
  if (is("GOMPI_TEST_STRICT_FAULT", "register")) return -ENOMEM;
  DEMAND(access == (OFI_SEND | OFI_RECV), "memory that is registered for sends and receives, and for no remote access");
  o->registered = (char *)memory;
  o->registered_bytes = bytes;
  *(*mr = &o->mr) = (struct ofi_mr){open_object(o)};
  return 0;
}

static int av_open(struct ofi_domain *domain, struct ofi_av_attr *attributes, struct ofi_av **av, void *context) {
  static struct ofi_ops_av ops = {.insert = insert};
  struct objects *o = OBJECTS(domain, domain);
  o->names = calloc(o->most_peers = attributes->count, NAME);
  *(*av = &o->av) = (struct ofi_av){open_object(o), &ops};
  return 0;
}

static int cq_open(struct ofi_domain *domain, struct ofi_cq_attr *attributes, struct ofi_cq **cq, void *context) {
  static struct ofi_ops_cq ops = {.read = read_completions, .readerr = read_error};
  struct objects *o = OBJECTS(domain, domain);
  if (attributes->wait_obj != OFI_WAIT_NONE) return -ENOSYS;
  DEMAND(attributes->format == OFI_CQ_FORMAT_MSG && attributes->size <= 32767, "a short queue of FI_CQ_FORMAT_MSG");
  *(*cq = &o->cq) = (struct ofi_cq){open_object(o), &ops};
  return 0;
}

static int endpoint(struct ofi_domain *domain, struct ofi_info *info, struct ofi_ep **ep, void *context) {
  static struct ofi_ops_ep ops = {.cancel = cancel, .setopt = setopt};
  static struct ofi_ops_cm cm = {.getname = getname};
  static struct ofi_ops_tagged tagged = {.recv = post_receive, .send = post_send};
  struct objects *o = OBJECTS(domain, domain);
  *(*ep = &o->ep) = (struct ofi_ep){open_object(o), &ops, &cm, .tagged = &tagged};
  return 0;
}

static int domain(struct ofi_fabric *fabric, struct ofi_info *info, struct ofi_domain **opened, void *context) {
  static struct ofi_ops_domain ops = {.av_open = av_open, .cq_open = cq_open, .endpoint = endpoint};
  static struct ofi_ops_mr mr = {.reg = reg};
  struct objects *o = OBJECTS(fabric, fabric);
  *(*opened = &o->domain) = (struct ofi_domain){open_object(o), &ops, &mr};
  return 0;
}

#include "library.c"
