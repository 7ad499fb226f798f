// This compiles only if abi.h agrees with libfabric's headers.
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>

#include "../abi.h"

#define VALUE(name) _Static_assert((uint64_t)OFI_##name == (uint64_t)FI_##name, #name);
#define SAME(ours, theirs, member)                                                 \
  _Static_assert(offsetof(struct ours, member) == offsetof(struct theirs, member) && \
                 sizeof((struct ours *)0)->member == sizeof((struct theirs *)0)->member, #theirs "." #member);
#define MEMBER(type, member) SAME(ofi_##type, fi_##type, member)
#define OBJECT(type, member) SAME(ofi_##type, fid_##type, member)
// gompi allocates these, so they must have room for all that libfabric reads or writes.
#define ROOM(type) _Static_assert(sizeof(struct ofi_##type) >= sizeof(struct fi_##type), #type);

VALUE(TAGGED) VALUE(RECV) VALUE(SEND) VALUE(CONTEXT2) VALUE(CONTEXT) VALUE(ADDR_UNSPEC) VALUE(SOCKADDR) VALUE(SOCKADDR_IN6)
VALUE(EP_RDM) VALUE(THREAD_DOMAIN) VALUE(PROGRESS_MANUAL) VALUE(RM_ENABLED) VALUE(MR_LOCAL) VALUE(MR_VIRT_ADDR) VALUE(MR_ALLOCATED)
VALUE(MR_PROV_KEY) VALUE(MR_ENDPOINT) VALUE(MR_COLLECTIVE) VALUE(CQ_FORMAT_MSG) VALUE(WAIT_NONE) VALUE(WAIT_FD) VALUE(GETWAIT)
VALUE(ENABLE) VALUE(OPT_ENDPOINT) VALUE(EOTHER) VALUE(EAVAIL)
#if FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) >= FI_VERSION(1, 18)
VALUE(OPT_CUDA_API_PERMITTED)
#else
_Static_assert(OFI_OPT_CUDA_API_PERMITTED == FI_OPT_XPU_TRIGGER + 1, "the option that the next version added");
#endif

MEMBER(ep_attr, type) MEMBER(ep_attr, max_msg_size) MEMBER(ep_attr, mem_tag_format)
MEMBER(domain_attr, name) MEMBER(domain_attr, threading) MEMBER(domain_attr, data_progress) MEMBER(domain_attr, resource_mgmt)
MEMBER(domain_attr, av_type) MEMBER(domain_attr, mr_mode) MEMBER(fabric_attr, prov_name)
MEMBER(info, next) MEMBER(info, caps) MEMBER(info, mode) MEMBER(info, addr_format) MEMBER(info, src_addrlen) MEMBER(info, src_addr)
MEMBER(info, ep_attr) MEMBER(info, domain_attr) MEMBER(info, fabric_attr)
ROOM(av_attr) MEMBER(av_attr, type) MEMBER(av_attr, count)
ROOM(cq_attr) MEMBER(cq_attr, size) MEMBER(cq_attr, format) MEMBER(cq_attr, wait_obj)
ROOM(context2) ROOM(cq_err_entry) MEMBER(cq_err_entry, op_context) MEMBER(cq_err_entry, err)
MEMBER(cq_msg_entry, op_context) MEMBER(cq_msg_entry, len)
_Static_assert(sizeof(struct ofi_cq_msg_entry) == sizeof(struct fi_cq_msg_entry), "these come in arrays");

SAME(ofi_fid, fid, ops) OBJECT(fabric, ops) OBJECT(domain, ops) OBJECT(domain, mr) OBJECT(av, ops) OBJECT(cq, ops)
OBJECT(mr, mem_desc) OBJECT(ep, ops) OBJECT(ep, cm) OBJECT(ep, tagged)
MEMBER(ops, close) MEMBER(ops, bind) MEMBER(ops, control) MEMBER(ops_fabric, domain) MEMBER(ops_fabric, trywait)
MEMBER(ops_domain, av_open) MEMBER(ops_domain, cq_open) MEMBER(ops_domain, endpoint) MEMBER(ops_mr, reg) MEMBER(ops_av, insert)
MEMBER(ops_cq, read) MEMBER(ops_cq, readerr) MEMBER(ops_ep, cancel) MEMBER(ops_ep, setopt) MEMBER(ops_cm, getname)
MEMBER(ops_tagged, recv) MEMBER(ops_tagged, send)
