package backend

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	cephRBD = "rbd.csi.ceph.com"
	cephFS  = "cephfs.csi.ceph.com"
	cephNFS = "nfs.csi.ceph.com"
)

type describer func(*storagev1.StorageClass) Traits

var provisioners = map[string]describer{
	cephRBD:                         rbd,
	cephFS:                          shared("CephFS"),
	cephNFS:                         shared("NFS"),
	"nfs.csi.k8s.io":                shared("NFS"),
	"csi.trident.netapp.io":         shared("Trident"),
	"pxd.portworx.com":              shared("Portworx"),
	"kubernetes.io/portworx-volume": shared("Portworx"),
	"k8s-sigs.io/nfs-subdir-external-provisioner": shared("NFS"),

	"linstor.csi.linbit.com":  linstor,
	"driver.longhorn.io":      longhorn,
	"io.openebs.csi-mayastor": mayastor,

	"topolvm.io":                       local("TopoLVM"),
	"topolvm.cybozu.com":               local("TopoLVM"),
	"local.csi.openebs.io":             local("OpenEBS LVM"),
	"zfs.csi.openebs.io":               local("OpenEBS ZFS"),
	"openebs.io/local":                 local("OpenEBS hostpath"),
	"rancher.io/local-path":            local("local-path"),
	"kubevirt.io/hostpath-provisioner": local("hostpath-provisioner"),
	"kubevirt.io.hostpath-provisioner": hostpath,
	"kubernetes.io/no-provisioner":     always(Traits{Locality: NodeLocal, Reason: "the class provisions nothing, and static volumes are usually a host's own disks"}),

	"ebs.csi.aws.com":          ebs,
	"pd.csi.storage.gke.io":    persistentDisk,
	"disk.csi.azure.com":       azureDisk,
	"cinder.csi.openstack.org": cinder,
	"csi.vsphere.vmware.com":   vSphere,
	"csi.hetzner.cloud":        always(Traits{Locality: SingleZone, Reason: "a Hetzner volume stays in one location"}),
}

func always(traits Traits) describer {
	return func(*storagev1.StorageClass) Traits { return traits }
}

func local(name string) describer {
	return always(Traits{Locality: NodeLocal, Reason: name + " keeps each volume on one host"})
}

func shared(name string) describer { return always(remote(name, true)) }

func remote(name string, readWriteMany bool) Traits {
	return Traits{Locality: Anywhere, Reason: name + " serves volumes over the network", ReadWriteMany: readWriteMany}
}

func suspect(format string, args ...any) Traits {
	return Traits{Locality: Unknown, Suspect: true, Reason: fmt.Sprintf(format, args...)}
}

func isTrue(value string) bool {
	parsed, _ := strconv.ParseBool(value)
	return parsed
}

// folded looks up a parameter for the cloud drivers, which ignore the case of keys and values.
func folded(class *storagev1.StorageClass, name string) string {
	for _, key := range sets.List(sets.KeySet(class.Parameters)) {
		if strings.EqualFold(key, name) {
			return strings.ToLower(class.Parameters[key])
		}
	}
	return ""
}

// allowedValues returns the values that allowedTopologies leaves for the keys that match, or nil if any value will do.
func allowedValues(class *storagev1.StorageClass, matches func(key string) bool) sets.Set[string] {
	values := sets.New[string]()
	for _, term := range class.AllowedTopologies {
		constrained := false
		for _, expression := range term.MatchLabelExpressions {
			if matches(expression.Key) {
				constrained = true
				values.Insert(expression.Values...)
			}
		}
		if !constrained {
			return nil
		}
	}
	return values
}

func isZoneKey(key string) bool { return strings.HasSuffix(key, "/zone") }

func rbd(class *storagev1.StorageClass) Traits {
	text := class.Parameters["topologyConstrainedPools"]
	if text == "" {
		return remote("Ceph RBD", true)
	}
	type segment struct{ DomainLabel, Value string }
	var pools []struct{ DomainSegments []segment }
	if err := json.Unmarshal([]byte(text), &pools); err != nil {
		return suspect("Ceph cannot read the parameter topologyConstrainedPools: %v", err)
	}
	traits := Traits{Locality: SingleZone, Reason: "topologyConstrainedPools puts each Ceph volume in one zone's pool", ReadWriteMany: true}
	zones, everyPoolHasZone := sets.New[string](), len(pools) > 0
	for _, pool := range pools {
		if slices.ContainsFunc(pool.DomainSegments, func(s segment) bool { return s.DomainLabel == "hostname" || s.DomainLabel == "host" }) {
			return Traits{Locality: NodeLocal, Reason: "topologyConstrainedPools ties each Ceph pool to one host"}
		}
		i := slices.IndexFunc(pool.DomainSegments, func(s segment) bool { return s.DomainLabel == "zone" && s.Value != "" })
		if i < 0 {
			everyPoolHasZone = false
			continue
		}
		zones.Insert(pool.DomainSegments[i].Value)
	}
	if everyPoolHasZone {
		traits.Zones = sets.List(zones)
	}
	return traits
}

func longhorn(class *storagev1.StorageClass) Traits {
	if class.Parameters["dataLocality"] == "strict-local" {
		return Traits{Locality: NodeLocal, Reason: "dataLocality: strict-local keeps each Longhorn volume on one host"}
	}
	return remote("Longhorn", isTrue(class.Parameters["migratable"]))
}

func mayastor(class *storagev1.StorageClass) Traits {
	if value := class.Parameters["local"]; isTrue(value) || strings.EqualFold(value, "yes") {
		return Traits{Locality: NodeLocal, Reason: "the parameter local keeps each Mayastor volume on its replicas' hosts"}
	}
	return remote("Mayastor", false)
}

func hostpath(class *storagev1.StorageClass) Traits {
	if _, ok := class.Parameters["overlayCSI"]; ok {
		return Traits{Locality: Unknown, Reason: "overlayCSI volumes reach as far as the storage under them", ReadWriteMany: true}
	}
	return local("hostpath-provisioner")(class)
}

func ebs(class *storagev1.StorageClass) Traits {
	return Traits{Locality: SingleZone, Reason: "an EBS volume stays in one zone", ReadWriteMany: folded(class, "type") == "io2"}
}

func persistentDisk(class *storagev1.StorageClass) Traits {
	kind := folded(class, "type")
	traits := Traits{Locality: SingleZone, Reason: "a persistent disk stays in one zone", ReadWriteMany: strings.HasPrefix(kind, "hyperdisk-balanced")}
	if folded(class, "replication-type") != "regional-pd" && kind != "hyperdisk-balanced-high-availability" {
		return traits
	}
	if allowedValues(class, isZoneKey).Len() == 2 {
		traits.Locality, traits.Reason = Stretched, "a regional disk has a replica in both zones of its class"
	} else {
		traits.Reason = "a regional disk spans two zones, and the class does not say which"
	}
	return traits
}

func azureDisk(class *storagev1.StorageClass) Traits {
	if strings.HasSuffix(folded(class, "skuName"), "_zrs") || strings.HasSuffix(folded(class, "storageAccountType"), "_zrs") {
		return Traits{Locality: Stretched, Reason: "a zone-redundant Azure disk spans its region's zones"}
	}
	return Traits{Locality: SingleZone, Reason: "a locally redundant Azure disk stays in one zone"}
}

func cinder(class *storagev1.StorageClass) Traits {
	traits := Traits{Locality: SingleZone, Reason: "a Cinder volume stays in one availability zone"}
	if zone := class.Parameters["availability"]; zone != "" {
		traits.Zones = []string{zone}
	}
	return traits
}

func vSphere(class *storagev1.StorageClass) Traits {
	if allowedValues(class, func(key string) bool { return strings.HasSuffix(key, "zone") }).Len() > 0 {
		return Traits{Locality: SingleZone, Reason: "a vSphere volume stays on a datastore of one zone"}
	}
	return Traits{Locality: Unknown, Reason: "a vSphere volume reaches as far as its datastore, which the class does not tell"}
}
