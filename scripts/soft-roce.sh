#!/usr/bin/env bash
# Runs a shell command on real verbs, without RDMA hardware: in a QEMU guest whose only network is
# a Soft-RoCE device. The guest sees this machine's files read-only, and starts in this directory.
# The exit status is the command's, or 125 if the guest did not get that far.
#
# It needs Debian on amd64, and these packages:
#   qemu-system-x86 busybox-static cpio kmod iproute2 ibverbs-providers libfabric1
set -euo pipefail
[ $# -eq 1 ] || { echo "usage: $0 'COMMAND'" >&2 && exit 2; }
kernel=${XDG_CACHE_HOME:-$HOME/.cache}/gompi/soft-roce-kernel
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

# The package is only unpacked, because installing it would change how this machine boots.
fetch_kernel() {
  local package
  package=$(apt-cache depends linux-image-amd64 | grep -o -m 1 'linux-image-[0-9].*')
  (cd "$stage" && apt-get -qq download "$package")
  dpkg-deb -x "$stage"/*.deb "$stage/kernel"
  depmod -b "$stage/kernel" "$(ls "$stage/kernel/lib/modules")"
  mkdir -p "$(dirname "$kernel")"
  mv "$stage/kernel" "$kernel"
}

# The modules are numbered in the order in which they load. rdma_rxe needs crc32 without saying so.
copy_modules() {
  local module number=100
  for module in $(modprobe -d "$kernel" -S "$release" --show-depends -a virtio_pci 9pnet_virtio 9p dummy crc32_generic rdma_rxe rdma_ucm |
    awk '$1 == "insmod" && !listed[$2]++ { print $2 }'); do
    cp "$module" "$1/$((number++))-${module##*/}"
  done
}

write_init() {
  cat <<'END'
#!/busybox sh
export PATH=/bin
/busybox mkdir /bin /root-of-host /status
/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done
share=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o $share status /status
mount -t 9p -o $share,ro,cache=loose root /root-of-host
cd /root-of-host
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t devtmpfs devtmpfs dev
mount -t tmpfs tmpfs run
ln -s /proc/self/fd dev/fd
cp /job run/job
chroot . /bin/bash /run/job
echo $? >/status/code
poweroff -f
END
}

write_job() {
  cat <<END
set -e
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/run TMPDIR=/run
ip link set lo up
ip link add wire0 mtu 9000 up type dummy
ip address add 192.0.2.1/24 dev wire0
rdma link add rxe0 type rxe netdev wire0
ulimit -l unlimited
cd $(printf %q "$PWD")
set +e
$1
END
}

[ -d "$kernel" ] || fetch_kernel
release=$(ls "$kernel/lib/modules")
mkdir -p "$stage/initrd/modules" "$stage/status"
copy_modules "$stage/initrd/modules"
cp /bin/busybox "$stage/initrd/"
write_job "$1" >"$stage/initrd/job"
write_init >"$stage/initrd/init"
chmod +x "$stage/initrd/init"
(cd "$stage/initrd" && find . | cpio --quiet -o -H newc) >"$stage/initrd.cpio"

# The processor is emulated, since inside another virtual machine KVM can hang the guest silently.
timeout "${GOMPI_GUEST_SECONDS:-1200}" qemu-system-x86_64 -accel tcg,thread=multi -cpu max -smp 2 -m 3G \
  -nodefaults -nic none -display none -serial stdio -no-reboot \
  -kernel "$kernel/boot/vmlinuz-$release" -initrd "$stage/initrd.cpio" -append 'console=ttyS0 quiet loglevel=3 panic=-1 mitigations=off' \
  -virtfs local,mount_tag=root,path=/,readonly=on,security_model=none,multidevs=remap \
  -virtfs "local,mount_tag=status,path=$stage/status,security_model=none" </dev/null | sed -u 's/\r$//' || true
exit "$(cat "$stage/status/code" 2>/dev/null || echo 125)"
