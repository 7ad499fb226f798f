// The functions that the strict libfabric exports. This is a part of strict.c.

uint32_t fi_version(void) { return 2 << 16; }

const char *fi_strerror(int error) { return strerror(error); }

int fi_fabric(struct ofi_fabric_attr *attributes, struct ofi_fabric **fabric, void *context) {
  static struct ofi_ops_fabric ops = {.domain = domain};
  struct objects *o = calloc(1, sizeof *o);
  o->seed = 1 + (getenv("RANK") ? atoi(getenv("RANK")) : 0);
  *(*fabric = &o->fabric) = (struct ofi_fabric){open_object(o), &ops};
  return 0;
}

struct ofi_info *fi_dupinfo(const struct ofi_info *original) {
  struct { struct ofi_info info; struct ofi_ep_attr ep; struct ofi_domain_attr domain; struct ofi_fabric_attr fabric; } *parts;
  parts = calloc(1, sizeof *parts);
  parts->info = (struct ofi_info){.ep_attr = &parts->ep, .domain_attr = &parts->domain, .fabric_attr = &parts->fabric};
  return &parts->info;
}

void fi_freeinfo(struct ofi_info *info) {
  free(info->fabric_attr->prov_name);
  free(info);
}

// The provider also answers to the names of the two whose demands it makes.
__asm__(".symver getinfo_1_3, fi_getinfo@FABRIC_1.3");
int getinfo_1_3(uint32_t version, const char *node, const char *service, uint64_t flags, const struct ofi_info *hints,
                struct ofi_info **list) {
  const char *name = hints->fabric_attr->prov_name ? hints->fabric_attr->prov_name : getenv("FI_PROVIDER");
  DEMAND(name, "that a provider is named");
  DEMAND(is("FI_MR_CACHE_MONITOR", "disabled"), "that its registration cache is off");
  DEMAND(is("FI_EFA_FORK_SAFE", "1") && is("RDMAV_FORK_SAFE", "1"), "to be told that the process may fork");
  DEMAND(getenv("FI_UNIVERSE_SIZE") && atoi(getenv("FI_UNIVERSE_SIZE")) < 128, "the real size of the universe");
  const struct ofi_domain_attr *domain = hints->domain_attr;
  if ((strcmp(name, "strict") && strcmp(name, "efa") && strcmp(name, "cxi")) || hints->caps != OFI_TAGGED ||
      !(hints->mode & OFI_CONTEXT2) || hints->ep_attr->type != OFI_EP_RDM || (domain->mr_mode & MR_MODE) != MR_MODE ||
      domain->data_progress != OFI_PROGRESS_MANUAL || domain->threading != OFI_THREAD_DOMAIN)
    return -ENODATA;
  struct ofi_info *info = *list = fi_dupinfo(NULL);
  *info->ep_attr = (struct ofi_ep_attr){.type = OFI_EP_RDM, .max_msg_size = 1 << 30, .mem_tag_format = TAG_BITS & 0xaaaaaaaaaaaaaaaa};
  *info->domain_attr = (struct ofi_domain_attr){.name = "strict0", .mr_mode = MR_MODE};
  info->fabric_attr->prov_name = strdup(name);
  return 0;
}

__asm__(".symver getinfo_newest, fi_getinfo@@FABRIC_9.9");
void getinfo_newest(void) { DEMAND(false, "that symbols are looked up by version"); }
