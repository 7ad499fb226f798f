// A bare libfabric loop between two processes, which sends from and receives into the program's own
// memory. It repeats the patterns of `gompi bench latency` and `bw`, and prints their microseconds.
//
//   libfabric BYTES WINDOW ITERATIONS      A window of 0 means a ping-pong.
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MUST(call) must((call), #call)

static struct fid_ep *ep;
static struct fid_cq *cq;
static fi_addr_t peer;
static int pending;

static long must(long result, const char *call) {
  if (result >= 0 || result == -FI_EAGAIN) return result;
  fprintf(stderr, "%s: %s\n", call, fi_strerror(-result));
  exit(1);
}

static void progress(void) {
  struct fi_cq_entry entries[16];
  long count = MUST(fi_cq_read(cq, entries, 16));
  if (count > 0) pending -= count;
}

static void post(int sending, char *data, size_t bytes) {
  while (MUST(sending ? fi_tsend(ep, data, bytes, NULL, peer, 1, data) : fi_trecv(ep, data, bytes, NULL, FI_ADDR_UNSPEC, 1, 0, data))) progress();
  pending++;
}

static void finish(void) {
  while (pending > 0) progress();
}

static void connect_to_peer(int socket) {
  struct fi_info *hints = fi_allocinfo(), *info;
  hints->caps = FI_TAGGED;
  hints->addr_format = FI_SOCKADDR_IN;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints->fabric_attr->prov_name = strdup("tcp");
  MUST(fi_getinfo(FI_VERSION(1, 9), "127.0.0.1", NULL, FI_SOURCE, hints, &info));
  struct fid_fabric *fabric;
  struct fid_domain *domain;
  struct fid_av *av;
  MUST(fi_fabric(info->fabric_attr, &fabric, NULL));
  MUST(fi_domain(fabric, info, &domain, NULL));
  MUST(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE, .count = 2}, &av, NULL));
  MUST(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &cq, NULL));
  MUST(fi_endpoint(domain, info, &ep, NULL));
  MUST(fi_ep_bind(ep, &av->fid, 0));
  MUST(fi_ep_bind(ep, &cq->fid, FI_SEND | FI_RECV));
  MUST(fi_enable(ep));
  char name[64];
  size_t length = sizeof name;
  MUST(fi_getname(&ep->fid, name, &length));
  MUST(write(socket, name, length));
  MUST(read(socket, name, length));
  MUST(fi_av_insert(av, name, 1, &peer, 0, NULL));
}

static void step(int rank, char *out, char *in, size_t bytes, int window) {
  for (int i = 0; i < (window ? window : 1); i++) post(rank == 0, rank == 0 ? out : in, bytes);
  if (rank == 1) finish();
  post(rank == 1, rank == 1 ? out : in, window ? 1 : bytes);
  finish();
}

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int argc, char **argv) {
  int sockets[2];
  if (argc != 4 || socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets)) return 2;
  size_t bytes = atol(argv[1]);
  int window = atoi(argv[2]), iterations = atoi(argv[3]), rank = MUST(fork()) == 0, status = 0;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  char *out = memset(malloc(bytes), 1 + rank, bytes), *in = calloc(1, bytes);
  connect_to_peer(sockets[rank]);
  for (int i = 0; i < iterations / 4; i++) step(rank, out, in, bytes, window);
  double began = microseconds();
  for (int i = 0; i < iterations; i++) step(rank, out, in, bytes, window);
  if (rank == 1) return in[bytes - 1] != 1;
  printf("%f\n", (microseconds() - began) / iterations / (window ? 1 : 2));
  return wait(&status) < 0 || status != 0;
}
