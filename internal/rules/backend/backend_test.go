package backend_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/capi-berth/berth/internal/rules/backend"
)

type params = map[string]string

func class(provisioner string, parameters params) *storagev1.StorageClass {
	return &storagev1.StorageClass{Provisioner: provisioner, Parameters: parameters}
}

func allowing(class *storagev1.StorageClass, key string, values ...string) *storagev1.StorageClass {
	class.AllowedTopologies = append(class.AllowedTopologies, corev1.TopologySelectorTerm{
		MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: key, Values: values}},
	})
	return class
}

func TestProvisionerAndParametersDecideTheLocality(t *testing.T) {
	const gce, gceZone = "pd.csi.storage.gke.io", "topology.gke.io/zone"
	regional := params{"replication-type": "regional-pd"}
	for locality, classes := range map[backend.Locality][]*storagev1.StorageClass{
		backend.Anywhere: {
			class("rbd.csi.ceph.com", nil),
			class("rook-ceph.rbd.csi.ceph.com", nil),
			class("openshift-storage.cephfs.csi.ceph.com", nil),
			class("driver.longhorn.io", params{"dataLocality": "best-effort"}),
			class("io.openebs.csi-mayastor", params{"local": "false"}),
			class("driver.longhorn.io", params{"strictTopology": "false", "volumeTopology": "any"}),
			class("nfs.manila.csi.openstack.org", params{"autoTopology": "true", "availability": "shares"}),
			class("pxd.portworx.com", nil),
			class("kubernetes.io/portworx-volume", nil),
			class("csi.trident.netapp.io", nil),
			class("nfs.csi.k8s.io", nil),
			class("k8s-sigs.io/nfs-subdir-external-provisioner", nil),
		},
		backend.Stretched: {
			allowing(class(gce, regional), gceZone, "a", "b"),
			class("disk.csi.azure.com", params{"skuname": "Premium_ZRS"}),
			class("kubernetes.io/azure-disk", params{"storageaccounttype": "Premium_ZRS"}),
		},
		backend.SingleZone: {
			class("rook-ceph.rbd.csi.ceph.com", params{"topologyConstrainedPools": `[{"poolName": "a"}]`}),
			class("ebs.csi.aws.com", nil),
			class(gce, nil),
			class(gce, regional),
			allowing(class(gce, regional), gceZone, "a", "b", "c"),
			allowing(allowing(class(gce, regional), gceZone, "a", "b"), "rack", "x"),
			class("disk.csi.azure.com", params{"skuName": "Premium_LRS"}),
			class("cinder.csi.openstack.org", nil),
			allowing(class("csi.vsphere.vmware.com", nil), "topology.csi.vmware.com/k8s-zone", "a"),
			class("csi.hetzner.cloud", nil),
			class("driver.longhorn.io", params{"strictTopology": "true"}),
			class("driver.longhorn.io", params{"volumeTopology": "zonal"}),
			class("blockvolume.csi.oraclecloud.com", nil),
			class("cephfs.manila.csi.openstack.org", params{"autoTopology": "True"}),
			class("kubernetes.io/aws-ebs", nil),
			class("kubernetes.io/gce-pd", nil),
			class("kubernetes.io/azure-disk", nil),
			class("kubernetes.io/cinder", nil),
		},
		backend.SingleRegion: {class("driver.longhorn.io", params{"volumeTopology": "regional"})},
		backend.NodeLocal: {
			class("rbd.csi.ceph.com", params{"topologyConstrainedPools": `[{"domainSegments": [{"domainLabel": "hostname", "value": "h"}]}]`}),
			class("driver.longhorn.io", params{"dataLocality": "strict-local"}),
			class("io.openebs.csi-mayastor", params{"local": "true"}),
			class("topolvm.io", nil),
			class("topolvm.cybozu.com", nil),
			class("local.csi.openebs.io", params{"shared": "yes"}),
			class("zfs.csi.openebs.io", nil),
			class("openebs.io/local", nil),
			class("rancher.io/local-path", nil),
			class("kubevirt.io.hostpath-provisioner", nil),
			class("kubevirt.io/hostpath-provisioner", nil),
			class("kubernetes.io/no-provisioner", nil),
		},
		backend.Unknown: {
			class("example.com/disk", nil),
			class("notrbd.csi.ceph.com", nil),
			class("rbd.csi.ceph.com", params{"topologyConstrainedPools": "[]"}),
			class("rbd.csi.ceph.com", params{"topologyConstrainedPools": `[{"domainSegments": [{"domainLabel": "zone", "value": "a"}, {"domainLabel": "rack", "value": "x"}]}]`}),
			class("rbd.csi.ceph.com", params{"topologyConstrainedPools": "pool-a"}),
			class("kubevirt.io.hostpath-provisioner", params{"overlayCSI": "true"}),
			class("csi.vsphere.vmware.com", nil),
		},
	} {
		for _, class := range classes {
			traits := backend.Of(class)
			g := NewWithT(t)
			g.Expect(traits.Locality).To(Equal(locality), "%s %v", class.Provisioner, class.Parameters)
			g.Expect(traits.Reason).NotTo(BeEmpty())
		}
	}
}

func TestParametersDecideWhetherTwoHostsCanShareAVolume(t *testing.T) {
	for _, c := range []struct {
		provisioner  string
		with, unless params
	}{
		{"driver.longhorn.io", params{"migratable": "true"}, nil},
		{"ebs.csi.aws.com", params{"type": "io2"}, params{"type": "gp3"}},
		{"pd.csi.storage.gke.io", params{"type": "hyperdisk-balanced"}, params{"type": "pd-ssd"}},
		{"linstor.csi.linbit.com", nil, params{"layerList": "nvme storage"}},
	} {
		g := NewWithT(t)
		g.Expect(backend.Of(class(c.provisioner, c.with)).ReadWriteMany).To(BeTrue(), c.provisioner)
		g.Expect(backend.Of(class(c.provisioner, c.unless)).ReadWriteMany).To(BeFalse(), c.provisioner)
	}
}
