// How the strict provider moves messages. This is a part of strict.c.
//
// An endpoint is a directory and a message is a file in it, so a dead peer gives no error. Data
// moves only while the queue is read, and in random order. A long send completes only once the
// peer has received it. GOMPI_TEST_STRICT_FAULT makes the provider fail in one way or another.
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

enum { EAGER_BYTES = 32 << 10 };

static void mailbox(char *path, const char *name) { sprintf(path, "%.300s/%s", getenv("GOMPI_TEST_STRICT_DIR"), name); }

static bool hesitates(struct objects *o) { return rand_r(&o->seed) % 4 == 0; }

static void enter(struct objects *o) { DEMAND(!__atomic_exchange_n(&o->in_use, true, __ATOMIC_ACQUIRE), "one thread at a time"); }

static ssize_t leave(struct objects *o, ssize_t result) {
  __atomic_store_n(&o->in_use, false, __ATOMIC_RELEASE);
  return result;
}

static ssize_t post(struct objects *o, struct operation new, void *descriptor) {
  enter(o);
  DEMAND(descriptor == &o->mr && o->mr_bound, "the descriptor of an enabled memory region");
  DEMAND(new.memory >= o->registered && new.memory + new.bytes <= o->registered + o->registered_bytes, "registered memory");
  DEMAND(new.context && !(new.tag & ~TAG_BITS), "a context, and a tag of 48 bits");
  for (int i = 0; i < 2 * QUEUE; i++) DEMAND(!o->operations[i].state || o->operations[i].context != new.context, "a context for each operation");
  if (hesitates(o)) return leave(o, -EAGAIN);
  struct operation *queue = o->operations + (new.state == SENDING ? QUEUE : 0);
  for (int i = 0; i < QUEUE; i++) {
    if (queue[i].state != FREE) continue;
    queue[i] = new;
    memset(new.context, 0xc5, sizeof *new.context);
    return leave(o, 0);
  }
  return leave(o, -EAGAIN);
}

static ssize_t post_send(struct ofi_ep *ep, const void *data, size_t bytes, void *descriptor, uint64_t to, uint64_t tag, void *context) {
  return post(OBJECTS(ep, ep), (struct operation){SENDING, context, (char *)data, .bytes = bytes, .tag = tag, .peer = to}, descriptor);
}

static ssize_t post_receive(struct ofi_ep *ep, void *into, size_t bytes, void *descriptor, uint64_t from, uint64_t tag, uint64_t ignore,
                            void *context) {
  DEMAND(from == OFI_ADDR_UNSPEC && ignore == 0, "receives of one tag from any peer");
  return post(OBJECTS(ep, ep), (struct operation){RECEIVING, context, into, .bytes = bytes, .tag = tag}, descriptor);
}

static ssize_t cancel(struct ofi_fid *fid, void *context) {
  struct objects *o = OBJECTS(fid, ep);
  for (struct operation *op = o->operations; op < o->operations + QUEUE; op++)
    if (op->state == RECEIVING && op->context == context) op->state = COMPLETE, op->error = ECANCELED;
  return 0;
}

static void transmit(struct objects *o, struct operation *op) {
  op->state = COMPLETE;
  if (is("GOMPI_TEST_STRICT_FAULT", "drop")) return;
  if (is("GOMPI_TEST_STRICT_FAULT", "send") && op->bytes > EAGER_BYTES) {
    op->error = EHOSTUNREACH;
    return;
  }
  char unfinished[512];
  mailbox(unfinished, o->name);
  strcat(unfinished, ".out");
  mailbox(op->path, (char *)op->peer);
  sprintf(op->path + strlen(op->path), "/%lx-%s-%u", op->tag, o->name, o->serial++);
  int fd = open(unfinished, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  if (fd < 0 || write(fd, op->memory, op->bytes) != (ssize_t)op->bytes || rename(unfinished, op->path)) op->error = errno;
  else if (op->bytes > EAGER_BYTES) op->state = AWAITING_PEER;
  close(fd);
}

static void match(struct objects *o) {
  char path[512];
  mailbox(path, o->name);
  DIR *directory = opendir(path);
  for (struct dirent *file; directory && (file = readdir(directory));) {
    if (file->d_name[0] == '.' || hesitates(o)) continue;
    uint64_t tag = strtoull(file->d_name, NULL, 16);
    for (struct operation *op = o->operations; op < o->operations + QUEUE; op++) {
      if (op->state != RECEIVING || op->tag != tag) continue;
      int fd = openat(dirfd(directory), file->d_name, O_RDONLY | O_CLOEXEC);
      op->bytes = read(fd, op->memory, op->bytes);
      if (lseek(fd, 0, SEEK_END) != (off_t)op->bytes) op->error = EMSGSIZE;
      if (is("GOMPI_TEST_STRICT_FAULT", "receive") && op->bytes > EAGER_BYTES) op->error = EIO;
      op->state = COMPLETE;
      close(fd);
      unlinkat(dirfd(directory), file->d_name, 0);
      break;
    }
  }
  if (directory) closedir(directory);
}

static ssize_t read_completions(struct ofi_cq *cq, void *entries, size_t most) {
  struct objects *o = OBJECTS(cq, cq);
  enter(o);
  match(o);
  size_t count = 0;
  for (int i = 0, first = rand_r(&o->seed) % (2 * QUEUE); i < 2 * QUEUE && count < most && !o->failed; i++) {
    struct operation *op = &o->operations[(first + 7 * i) % (2 * QUEUE)];
    if (op->state <= RECEIVING || hesitates(o)) continue;
    DEMAND(((unsigned char *)op->context)[sizeof *op->context - 1] == 0xc5, "that a context is its own until the completion");
    if (op->state == SENDING) transmit(o, op);
    else if (op->state == AWAITING_PEER) op->state = access(op->path, F_OK) ? COMPLETE : AWAITING_PEER;
    else if (op->error) o->failed = op;
    else {
      ((struct ofi_cq_msg_entry *)entries)[count++] = (struct ofi_cq_msg_entry){op->context, .len = op->peer ? SIZE_MAX : op->bytes};
      op->state = FREE;
    }
  }
  return leave(o, count ? (ssize_t)count : o->failed ? -OFI_EAVAIL : -EAGAIN);
}

static ssize_t read_error(struct ofi_cq *cq, struct ofi_cq_err_entry *entry, uint64_t flags) {
  struct objects *o = OBJECTS(cq, cq);
  if (!o->failed) return -EAGAIN;
  *entry = (struct ofi_cq_err_entry){o->failed->context, .err = o->failed->error};
  o->failed->state = FREE;
  o->failed = NULL;
  return 1;
}
