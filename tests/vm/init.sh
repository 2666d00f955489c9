#!/busybox sh
# The guest's first program. Its root becomes the host's, read-only, under an overlay on a scratch disk.
set -e
/busybox mkdir -p /bin /dev /proc /host /disk /guest
/busybox --install -s /bin
export PATH=/bin
mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do
    insmod "$module"
done

mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t ext4 -o nobarrier /dev/vda /disk
mkdir /disk/upper /disk/work /disk/tmp
mount -t overlay -o lowerdir=/host,upperdir=/disk/upper,workdir=/disk/work overlay /guest

mount -t proc proc /guest/proc
mount -t sysfs sysfs /guest/sys
mount -t cgroup2 cgroup2 /guest/sys/fs/cgroup
mount --move /dev /guest/dev
ln -s /proc/self/fd /guest/dev/fd
mkdir /guest/dev/shm
mount -t tmpfs tmpfs /guest/dev/shm
# As on a node, the drivers that the tests install lie on a plain file system. /tmp stays, as the checkout may be in it.
mkdir -p /guest/scratch
mount --bind /disk/tmp /guest/scratch
echo "+cpu +memory +pids" >/guest/sys/fs/cgroup/cgroup.subtree_control

exec switch_root /guest /bin/sh -c "$(cat /script)"
