// A line with a long round trip, for kernels that have no netem. Arguments: MILLISECONDS NAME NAME.
//
// It makes two TUN devices, prints "ready", and passes each packet from one to the other after
// half of the round trip. It ends when its standard input does.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

// A ring holds far more than a line of 1 Gbit/s does, so the line loses nothing.
enum { RING_BYTES = 64 << 20, LARGEST_PACKET = 66 << 10, MOST_PACKETS = 1 << 16 };

struct packet {
  int64_t due;
  int at, length;
};

struct direction {
  int from, to, next;
  unsigned first, end;
  struct packet packets[MOST_PACKETS];
  char ring[RING_BYTES];
};

static int64_t now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1000000000 + t.tv_nsec;
}

// With segmentation offload a packet is up to 64 KiB, so the relay takes little of the CPU.
static int open_tun(const char *name) {
  struct ifreq request = {.ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR};
  snprintf(request.ifr_name, IFNAMSIZ, "%s", name);
  int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
  if (fd < 0 || ioctl(fd, TUNSETIFF, &request) || ioctl(fd, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4))
    err(1, "cannot make the TUN device %s", name);
  return fd;
}

// Takes in what has arrived, passes on what is due, and gives the time at which more will be.
static int64_t relay(struct direction *d, int64_t delay) {
  for (int n; d->end - d->first < MOST_PACKETS && (n = read(d->from, d->ring + d->next, LARGEST_PACKET)) > 0;) {
    d->packets[d->end++ % MOST_PACKETS] = (struct packet){now() + delay, d->next, n};
    d->next = d->next + n + LARGEST_PACKET > RING_BYTES ? 0 : d->next + n;
  }
  for (; d->first != d->end; d->first++) {
    struct packet *p = &d->packets[d->first % MOST_PACKETS];
    if (p->due > now()) return p->due;
    if (write(d->to, d->ring + p->at, p->length) < 0) continue;  // The device is not up yet.
  }
  return now() + 1000000000;
}

int main(int argc, char **argv) {
  static struct direction directions[2];
  if (argc != 4) errx(2, "usage: delay MILLISECONDS NAME NAME");
  int64_t delay = atof(argv[1]) * 1e6 / 2;
  directions[0].from = directions[1].to = open_tun(argv[2]);
  directions[1].from = directions[0].to = open_tun(argv[3]);
  puts("ready");
  fflush(stdout);
  struct pollfd fds[] = {{0, POLLIN}, {directions[0].from, POLLIN}, {directions[1].from, POLLIN}};
  while (!fds[0].revents) {
    int64_t a = relay(&directions[0], delay), b = relay(&directions[1], delay), wait = (a < b ? a : b) - now();
    if (wait > 0) ppoll(fds, 3, &(struct timespec){wait / 1000000000, wait % 1000000000}, NULL);
  }
}
