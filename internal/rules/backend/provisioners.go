package backend

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	cephRBD = "rbd.csi.ceph.com"
	cephFS  = "cephfs.csi.ceph.com"
	cephNFS = "nfs.csi.ceph.com"

	driverNFS    = "nfs.csi.k8s.io"
	manilaDriver = "manila.csi.openstack.org"
)

type describer func(*storagev1.StorageClass) Traits

var provisioners = map[string]describer{
	cephRBD:                         rbd,
	cephFS:                          shared("CephFS"),
	cephNFS:                         folderEach(""),
	driverNFS:                       folderEach("subDir", "${pv.metadata.name}", "${pvc.metadata.name}"),
	"csi.trident.netapp.io":         trident,
	"pxd.portworx.com":              shared("Portworx"),
	"kubernetes.io/portworx-volume": shared("Portworx"),
	"k8s-sigs.io/nfs-subdir-external-provisioner": folderEach("pathPattern", "${.PVC.name}"),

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
	manilaDriver:               manila,

	"blockvolume.csi.oraclecloud.com": always(Traits{Locality: SingleZone, Reason: "an OCI block volume stays in one availability domain", ReadWriteMany: true}),

	// Kubernetes hands these to the CSI drivers.
	"kubernetes.io/aws-ebs":        inTree(ebs),
	"kubernetes.io/gce-pd":         inTree(persistentDisk),
	"kubernetes.io/azure-disk":     inTree(azureDisk),
	"kubernetes.io/cinder":         cinder,
	"kubernetes.io/vsphere-volume": vSphere,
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
	var pools []struct {
		DomainSegments []struct{ DomainLabel, Value string }
	}
	if err := json.Unmarshal([]byte(strings.ReplaceAll(text, "\n", " ")), &pools); err != nil {
		return suspect("Ceph cannot read the parameter topologyConstrainedPools: %v", err)
	}
	if len(pools) == 0 {
		return suspect("topologyConstrainedPools lists no pool, so Ceph provisions nothing")
	}
	var traits Traits
	finer := sets.New[string]()
	for _, listed := range pools {
		pool := Pool{}
		for _, segment := range listed.DomainSegments {
			pool[segment.DomainLabel] = []string{segment.Value}
			finer.Insert(segment.DomainLabel)
		}
		traits.Pools = append(traits.Pools, pool)
	}
	switch finer.Delete(Region, Zone); {
	case finer.HasAny("hostname", "host"):
		traits.Locality, traits.Reason = NodeLocal, "topologyConstrainedPools ties each Ceph pool to one host"
	case finer.Len() > 0:
		traits.Locality, traits.Suspect = Unknown, true
		traits.Reason = fmt.Sprintf("topologyConstrainedPools ties each Ceph volume to one %.63s, which may have fewer hosts than a zone", sets.List(finer)[0])
	default:
		traits.Locality, traits.Reason = SingleZone, "topologyConstrainedPools puts each Ceph volume in one zone's pool"
	}
	traits.KeyPrefix, traits.ReadWriteMany = "topology."+strings.ToLower(class.Provisioner), true
	return traits
}

func trident(class *storagev1.StorageClass) Traits {
	traits, kind := remote("Trident", true), class.Parameters["backendType"]
	traits.NeedsModes = !strings.HasPrefix(kind, "ontap-nas") && !strings.HasPrefix(kind, "ontap-san") && kind != "google-cloud-netapp-volumes"
	return traits
}

func longhorn(class *storagev1.StorageClass) Traits {
	if class.Parameters["dataLocality"] == "strict-local" {
		return Traits{Locality: NodeLocal, Reason: "dataLocality: strict-local keeps each Longhorn volume on one host"}
	}
	traits := remote("Longhorn", isTrue(class.Parameters["migratable"]) || class.Parameters["nfsOptions"] != "")
	switch {
	case class.Parameters["strictTopology"] == "true":
		traits.Locality, traits.Reason = SingleZone, "strictTopology keeps each Longhorn volume in the zone of its first host"
	case class.Parameters["volumeTopology"] == "zonal":
		traits.Locality, traits.Reason = SingleZone, "volumeTopology: zonal keeps each Longhorn volume in one zone"
	case class.Parameters["volumeTopology"] == "regional":
		traits.Locality, traits.Reason = SingleRegion, "volumeTopology: regional keeps each Longhorn volume in one region"
	}
	return traits
}

func mayastor(class *storagev1.StorageClass) Traits {
	if value := class.Parameters["local"]; isTrue(value) || strings.EqualFold(value, "yes") {
		return Traits{Locality: NodeLocal, Reason: "the parameter local keeps each Mayastor volume on its replicas' hosts"}
	}
	traits := remote("Mayastor", false)
	traits.NeedsModes = true
	return traits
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
	return Traits{
		Locality: SingleZone, Reason: "a Cinder volume stays in one availability zone",
		StorageZone: class.Parameters["availability"], KeyPrefix: "topology.cinder.csi.openstack.org",
	}
}

func manila(class *storagev1.StorageClass) Traits {
	if strings.EqualFold(class.Parameters["autoTopology"], "true") && class.Parameters["availability"] == "" {
		return Traits{Locality: SingleZone, Reason: "autoTopology keeps each Manila share in the zone of its first host", ReadWriteMany: true}
	}
	return remote("Manila", true)
}

// inTree adds the parameters zone and zones, which Kubernetes turns into allowedTopologies.
func inTree(driver describer) describer {
	return func(class *storagev1.StorageClass) Traits {
		traits := driver(class)
		for key, value := range class.Parameters {
			if strings.EqualFold(key, "zone") || strings.EqualFold(key, "zones") {
				traits.Pools = append(traits.Pools, Pool{Zone: strings.Split(strings.ReplaceAll(value, " ", ""), ",")})
			}
		}
		return traits
	}
}

func vSphere(class *storagev1.StorageClass) Traits {
	if len(class.AllowedTopologies) > 0 {
		return Traits{Locality: SingleZone, Reason: "a vSphere volume stays on a datastore of one zone"}
	}
	return Traits{Locality: Unknown, Reason: "a vSphere volume reaches as far as its datastore, which the class does not tell"}
}
