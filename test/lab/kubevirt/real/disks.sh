# Makes the two bootable disks of the real lab, in mount and PID namespaces of its own.
# Arguments: the node image's root filesystem, the folder to write to, and the image archives that a node has.
set -euo pipefail
root=$1
cd "$2"
shift 2
version=$(ls "$root/lib/modules")

# The initramfs starts the node's root disk. Without one it is the whole of the small guest.
mkdir -p initramfs/{bin,dev,proc,root} mnt
cp "$root/bin/busybox" initramfs/bin
for module in $(modprobe --dirname "$root" --set-version "$version" --show-depends --all virtio_pci virtio_blk virtio_scsi sd_mod evdev button |
	awk '$1 == "insmod" && !seen[$2]++ {print $2}'); do
	cp "$module" initramfs
	basename "$module" >>initramfs/modules
done
install /dev/stdin initramfs/init <<'INIT'
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
mount -t proc proc /proc
for module in $(cat /modules); do insmod "/$module"; done
if [ "$disk" ]; then
	until mount -t ext4 "$disk" /root; do sleep 1; done
	umount /proc
	exec switch_root /root /sbin/init
fi
# The power button is the only input device of interest, and any event from it is a press.
for device in /dev/input/event*; do (head -c 1 "$device" && poweroff -f) & done
# Memory that keeps changing lets the lab hold a migration by its bandwidth alone.
while cat /bin/busybox /bin/busybox >/churn; do sleep 1; done
INIT

(cd initramfs && find . | "$root/bin/busybox" cpio -o -H newc) >initrd

# disk FILE SIZE ARGUMENTS makes a disk whose first partition boots the kernel. The second, from 32M on, is left empty.
disk() {
	truncate --size "$2" "$1"
	printf '1M,31M,e,*\n32M,,L\n' | sfdisk --quiet "$1"
	dd if=/usr/lib/SYSLINUX/mbr.bin of="$1" conv=notrunc status=none
	mformat -i "$1@@1M" -T $((31 * 2048))
	# Under emulation the timer check fails at random, and mitigations only cost time.
	echo "DEFAULT kernel initrd=initrd console=ttyS0 quiet no_timer_check mitigations=off $3" >syslinux.cfg
	mcopy -i "$1@@1M" kernel initrd syslinux.cfg ::
	syslinux --install --offset $((1 << 20)) "$1"
}

cp "$root/boot/vmlinuz-$version" kernel
disk small.img 33M ""
disk node.img 2G disk=/dev/vda2
mkfs.ext4 -q -E offset=$((32 << 20)),lazy_itable_init=0,lazy_journal_init=0 node.img 2016M
mount -o loop,offset=32M node.img mnt
cp -a "$root/." mnt
# Unpacking the images here takes a second, and in an emulated guest a minute.
mount -t proc proc mnt/proc
mount --rbind /dev mnt/dev
mount -t tmpfs run mnt/run
chroot mnt containerd &
for archive; do chroot mnt ctr --namespace k8s.io images import - <"$archive"; done
kill $! && wait
umount --recursive mnt
qemu-img convert -O qcow2 node.img node.qcow2
rm node.img
