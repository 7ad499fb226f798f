// The part of libfabric's binary interface (FABRIC_1.3) that gompi uses, so that building needs no
// header of libfabric's. Members that gompi never touches are padding, and a structure that only
// libfabric allocates ends with the last member used. testdata/abi.c compares this with the headers.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define OFI_TAGGED (UINT64_C(1) << 3)
#define OFI_RECV (UINT64_C(1) << 10)
#define OFI_SEND (UINT64_C(1) << 11)
#define OFI_CONTEXT2 (UINT64_C(1) << 52)
#define OFI_CONTEXT (UINT64_C(1) << 59)
#define OFI_ADDR_UNSPEC UINT64_MAX

enum {
  OFI_SOCKADDR = 1,
  OFI_SOCKADDR_IN6 = 3,
  OFI_EP_RDM = 3,
  OFI_THREAD_DOMAIN = 3,
  OFI_PROGRESS_MANUAL = 2,
  OFI_RM_ENABLED = 2,
  OFI_MR_LOCAL = 1 << 2,
  OFI_MR_VIRT_ADDR = 1 << 4,
  OFI_MR_ALLOCATED = 1 << 5,
  OFI_MR_PROV_KEY = 1 << 6,
  OFI_MR_ENDPOINT = 1 << 9,
  OFI_MR_COLLECTIVE = 1 << 11,
  OFI_CQ_FORMAT_MSG = 2,
  OFI_WAIT_NONE = 0,
  OFI_WAIT_FD = 3,
  OFI_GETWAIT = 5,
  OFI_ENABLE = 6,
  OFI_OPT_ENDPOINT = 0,
  OFI_OPT_CUDA_API_PERMITTED = 10,
  OFI_EOTHER = 256,
  OFI_EAVAIL = 259,
};

struct ofi_ep_attr {
  int type;
  uint32_t unused0[2];
  size_t max_msg_size;
  size_t unused1[4];
  uint64_t mem_tag_format;
};

struct ofi_domain_attr {
  void *unused0;
  char *name;
  int threading, unused1, data_progress, resource_mgmt, av_type, mr_mode;
};

struct ofi_fabric_attr {
  void *unused[2];
  char *prov_name;
};

struct ofi_info {
  struct ofi_info *next;
  uint64_t caps, mode;
  uint32_t addr_format;
  size_t src_addrlen, unused0;
  void *src_addr, *unused1[4];
  struct ofi_ep_attr *ep_attr;
  struct ofi_domain_attr *domain_attr;
  struct ofi_fabric_attr *fabric_attr;
};

struct ofi_av_attr {
  int type, unused0;
  size_t count, unused1[4];
};

struct ofi_cq_attr {
  size_t size, unused0;
  int format, wait_obj;
  size_t unused1[2];
};

struct ofi_context2 {
  void *internal[8];
};

struct ofi_cq_msg_entry {
  void *op_context;
  uint64_t flags;
  size_t len;
};

// Later versions append a member, for which the padding has room.
struct ofi_cq_err_entry {
  void *op_context;
  uint64_t unused0[6];
  int err, unused1;
  uint64_t unused2[4];
};

// Every object begins with an ofi_fid, and most go on with a table of their own functions.
struct ofi_fid {
  size_t unused[2];
  struct ofi_ops *ops;
};

struct ofi_fabric { struct ofi_fid fid; struct ofi_ops_fabric *ops; };
struct ofi_domain { struct ofi_fid fid; struct ofi_ops_domain *ops; struct ofi_ops_mr *mr; };
struct ofi_av { struct ofi_fid fid; struct ofi_ops_av *ops; };
struct ofi_cq { struct ofi_fid fid; struct ofi_ops_cq *ops; };
struct ofi_mr { struct ofi_fid fid; void *mem_desc; };
struct ofi_ep { struct ofi_fid fid; struct ofi_ops_ep *ops; struct ofi_ops_cm *cm; void *unused[2]; struct ofi_ops_tagged *tagged; };

struct ofi_ops {
  size_t size;
  int (*close)(struct ofi_fid *);
  int (*bind)(struct ofi_fid *, struct ofi_fid *to, uint64_t flags);
  int (*control)(struct ofi_fid *, int command, void *argument);
};

struct ofi_ops_fabric {
  size_t size;
  int (*domain)(struct ofi_fabric *, struct ofi_info *, struct ofi_domain **, void *context);
  void *unused[3];
  int (*trywait)(struct ofi_fabric *, struct ofi_fid **, int count);
};

struct ofi_ops_domain {
  size_t size;
  int (*av_open)(struct ofi_domain *, struct ofi_av_attr *, struct ofi_av **, void *context);
  int (*cq_open)(struct ofi_domain *, struct ofi_cq_attr *, struct ofi_cq **, void *context);
  int (*endpoint)(struct ofi_domain *, struct ofi_info *, struct ofi_ep **, void *context);
};

struct ofi_ops_mr {
  size_t size;
  int (*reg)(struct ofi_fid *, const void *memory, size_t bytes, uint64_t access, uint64_t offset, uint64_t key,
             uint64_t flags, struct ofi_mr **, void *context);
};

struct ofi_ops_av {
  size_t size;
  int (*insert)(struct ofi_av *, const void *names, size_t count, uint64_t *addresses, uint64_t flags, void *context);
};

struct ofi_ops_cq {
  size_t size;
  ssize_t (*read)(struct ofi_cq *, void *entries, size_t count);
  void *unused;
  ssize_t (*readerr)(struct ofi_cq *, struct ofi_cq_err_entry *, uint64_t flags);
};

struct ofi_ops_ep {
  size_t size;
  ssize_t (*cancel)(struct ofi_fid *, void *context);
  void *unused;
  int (*setopt)(struct ofi_fid *, int level, int option, const void *value, size_t bytes);
};

struct ofi_ops_cm {
  size_t size;
  void *unused;
  int (*getname)(struct ofi_fid *, void *name, size_t *bytes);
};

struct ofi_ops_tagged {
  size_t size;
  ssize_t (*recv)(struct ofi_ep *, void *into, size_t bytes, void *descriptor, uint64_t from, uint64_t tag, uint64_t ignore,
                  void *context);
  void *unused[2];
  ssize_t (*send)(struct ofi_ep *, const void *data, size_t bytes, void *descriptor, uint64_t to, uint64_t tag, void *context);
};
