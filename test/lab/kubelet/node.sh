# The first process of a node, in mount, PID, network, UTS, IPC and cgroup namespaces of its own.
# Arguments: the node's name, its address, its folder, kubelet's path, and the image archives to import.
# DEVICES names further devices of the machine to show, by their paths under /dev.
set -euo pipefail
[[ $$ == 1 ]] || { echo "this script remounts /sys, /dev and /var, so it runs only in namespaces made for it" >&2; exit 1; }
name=$1 address=$2 dir=$3 kubelet=$4
shift 4

read -r outer_pid _ </proc/self/stat
mount -t proc proc /proc
hostname "$name"
ip link set lo up

# kubelet sets these for the whole machine, unless it finds them set.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	file=$(mktemp -p "$dir")
	echo "${setting#*=}" >"$file"
	mount --bind "$file" "/proc/sys/${setting%=*}"
done

umount --lazy /sys
mount -t sysfs sysfs /sys
hierarchies=$(awk -F: '$2 != "" {print $2}' /proc/self/cgroup)
if [[ $hierarchies ]]; then
	mount -t tmpfs cgroups /sys/fs/cgroup
	for controllers in $hierarchies; do
		mkdir "/sys/fs/cgroup/${controllers#name=}"
		mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
	done
else
	# In version 2, a cgroup that hands out controllers may hold no process.
	mount -t cgroup2 cgroup2 /sys/fs/cgroup
	mkdir /sys/fs/cgroup/init
	for pid in $(</sys/fs/cgroup/cgroup.procs); do echo "$pid" >/sys/fs/cgroup/init/cgroup.procs || true; done
	sed -E 's/\w+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
fi

# The node sees none of the machine's disks. Loop devices stay, as kubelet holds each raw volume open with one.
mkdir "$dir/dev"
mount -t tmpfs -o mode=755 dev "$dir/dev"
cp -a /dev/{null,zero,full,random,urandom,tty,kmsg,loop-control} "$dir/dev"
for device in $DEVICES; do (cd /dev && cp -a --parents "$device" "$dir/dev"); done
umount --lazy /dev
mount --move "$dir/dev" /dev
mkdir /dev/shm
ln -s /proc/self/fd /dev/fd
mount -t tmpfs block /sys/block
ln -s ../devices/virtual/block/loop{0..127} /sys/block
for n in {0..127}; do mknod "/dev/loop$n" b 7 "$n"; done

mkdir -p "$dir/var"/{lib/kubelet,log}
# Relative, as virt-handler follows it from its own container.
ln -s ../run "$dir/var/run"
mount --bind "$dir/var" /var
mount -t tmpfs run /run
mount --make-rshared /
echo "$outer_pid" >"$dir/pid"

containerd --config "$dir/containerd.toml" &
until [[ -S /run/containerd/containerd.sock ]]; do
	kill -0 $!
	sleep 0.1
done
for archive; do ctr --namespace k8s.io images import "$archive"; done
# kubelet has its panics, after which systemd would start it again. One that ends at once is set up wrongly.
while SECONDS=0; do
	"$kubelet" --config "$dir/kubelet.json" --kubeconfig "$dir/kubeconfig" --node-ip "$address" || ((SECONDS > 30))
done &
wait -n
