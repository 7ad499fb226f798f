// Loads libfabric, and asks it what it offers.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <string.h>

#include "bridge.h"

// The newest interface that gompi asks for. From this one on, a provider's CUDA calls can be forbidden.
enum { NEWEST_API = 1 << 16 | 18 };

static uint32_t (*version)(void);
static const char *(*error_text)(int);
static int (*getinfo)(uint32_t, const char *node, const char *service, uint64_t flags, const struct ofi_info *, struct ofi_info **);
static struct ofi_info *(*dupinfo)(const struct ofi_info *);
static void (*freeinfo)(struct ofi_info *);
static int (*fabric)(struct ofi_fabric_attr *, struct ofi_fabric **, void *context);

// The symbols are asked for by version, because the default ones take other structures in each release.
const char *ofi_load(void) {
  void *library = dlopen("libfabric.so.1", RTLD_NOW);
  if (library && (version = dlvsym(library, "fi_version", "FABRIC_1.0")) &&
      (error_text = dlvsym(library, "fi_strerror", "FABRIC_1.0")) && (fabric = dlvsym(library, "fi_fabric", "FABRIC_1.1")) &&
      (getinfo = dlvsym(library, "fi_getinfo", "FABRIC_1.3")) && (dupinfo = dlvsym(library, "fi_dupinfo", "FABRIC_1.3")) &&
      (freeinfo = dlvsym(library, "fi_freeinfo", "FABRIC_1.3")))
    return NULL;
  return strdup(dlerror());
}

uint32_t ofi_version(void) { return version(); }

const char *ofi_strerror(int error) { return error_text(error); }

int ofi_fabric(struct ofi_info *info, struct ofi_fabric **opened) { return fabric(info->fabric_attr, opened, NULL); }

int ofi_query(const char *provider, struct ofi_info **list) {
  struct ofi_info *hints = dupinfo(NULL);
  if (!hints) return -ENOMEM;
  hints->caps = OFI_TAGGED;
  hints->mode = OFI_CONTEXT | OFI_CONTEXT2;
  hints->ep_attr->type = OFI_EP_RDM;
  hints->domain_attr->threading = OFI_THREAD_DOMAIN;
  hints->domain_attr->data_progress = OFI_PROGRESS_MANUAL;
  hints->domain_attr->resource_mgmt = OFI_RM_ENABLED;
  // One mapping is registered once and no key is exchanged, which satisfies every mode from the first to the last.
  hints->domain_attr->mr_mode = 2 * OFI_MR_COLLECTIVE - OFI_MR_LOCAL;
  hints->fabric_attr->prov_name = *provider ? strdup(provider) : NULL;
  int result = getinfo(version() < NEWEST_API ? version() : NEWEST_API, NULL, NULL, 0, hints, list);
  freeinfo(hints);
  return result;
}

// The real-time signals begin here. No provider takes them.
enum { STANDARD_SIGNALS = 32 };

static struct sigaction saved[STANDARD_SIGNALS];

void ofi_save_signals(void) {
  for (int number = 1; number < STANDARD_SIGNALS; number++) sigaction(number, NULL, &saved[number]);
}

void ofi_restore_signals(void) {
  for (int number = 1; number < STANDARD_SIGNALS; number++) {
    struct sigaction now;
    if (sigaction(number, NULL, &now) == 0 && now.sa_handler != saved[number].sa_handler) sigaction(number, &saved[number], NULL);
  }
}
