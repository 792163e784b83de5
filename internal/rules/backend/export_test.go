package backend_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/capi-berth/berth/internal/rules/backend"
)

func TestAnExportIsOneVolumesFolderAndNeverTheShare(t *testing.T) {
	type attributes = map[string]string
	of := func(driver string, a attributes, options ...string) corev1.PersistentVolumeSpec {
		return corev1.PersistentVolumeSpec{MountOptions: options, PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeAttributes: a}}}
	}
	inTree := func(server, path string) corev1.PersistentVolumeSpec {
		return corev1.PersistentVolumeSpec{PersistentVolumeSource: corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: server, Path: path}}}
	}
	for _, c := range []struct {
		spec          corev1.PersistentVolumeSpec
		want, refusal string
	}{
		{spec: of("linstor.csi.linbit.com", attributes{"linstor.csi.linbit.com/nfs-export": "nfs://linstor-csi-nfs.cozy-linstor.svc:1003/pvc-1"}), want: "nfs://linstor-csi-nfs.cozy-linstor.svc:1003/pvc-1"},
		{spec: of("nfs.csi.k8s.io", attributes{"Server": "nas.example.com", "SHARE": "/vol/", "subDir": "pvc-1"}), want: "nfs://nas.example.com:2049/vol/pvc-1"},
		{spec: of("nfs.csi.k8s.io", attributes{"server": "fd00::1", "share": "/", "subdir": "a b/c#d"}, "hard,port=20490"), want: "nfs://[fd00::1]:20490/a%20b/c%23d"},
		{spec: of("nfs.csi.k8s.io", attributes{"server": "nas", "share": "/vol", "subdir": "../other"}), want: "nfs://nas:2049/vol/other"},
		{spec: of("rook-ceph.nfs.csi.ceph.com", attributes{"server": "rook-ceph-nfs-a", "share": "/0001-0009"}), want: "nfs://rook-ceph-nfs-a:2049/0001-0009"},
		{spec: inTree("10.0.0.5", "/exports/pvc-1"), want: "nfs://10.0.0.5:2049/exports/pvc-1"},
		{spec: of("nfs.csi.k8s.io", attributes{"server": "nas", "share": "/vol"}), refusal: "everyone's volumes"},
		{spec: of("nfs.csi.k8s.io", attributes{"server": "nas", "share": "/vol", "subdir": "a/.."}), refusal: "everyone's volumes"},
		{spec: inTree("nas", "/"), refusal: "all of the server"},
		{spec: inTree("nas,nolock", "/a"), refusal: "cannot be an NFS server"},
		{spec: of("linstor.csi.linbit.com", nil), refusal: "holds no NFS export"},
		{spec: of("smb.csi.k8s.io", attributes{"server": "nas", "share": "/a"}), refusal: "holds no NFS export"},
	} {
		g := NewWithT(t)
		export, err := backend.ExportOf(&corev1.PersistentVolume{Spec: c.spec})
		if c.refusal != "" {
			g.Expect(err).To(MatchError(ContainSubstring(c.refusal)))
			continue
		}
		g.Expect(export.String(), err).To(Equal(c.want))
		g.Expect(backend.ParseExport(c.want)).To(Equal(export))
	}
}

func TestOnlyAClassThatGivesEachVolumeItsOwnExportCanShare(t *testing.T) {
	for _, c := range []struct {
		provisioner string
		parameters  map[string]string
		exports     bool
	}{
		{"linstor.csi.linbit.com", nil, true},
		{"linstor.csi.linbit.com", map[string]string{"layerList": "storage"}, false},
		{"nfs.csi.k8s.io", nil, true},
		{"nfs.csi.k8s.io", map[string]string{"subDir": "${pvc.metadata.namespace}/${pv.metadata.name}"}, true},
		{"nfs.csi.k8s.io", map[string]string{"subdir": "${pvc.metadata.namespace}"}, false},
		{"k8s-sigs.io/nfs-subdir-external-provisioner", map[string]string{"pathPattern": "all"}, false},
		{"rook-ceph.nfs.csi.ceph.com", nil, true},
		{"rook-ceph.cephfs.csi.ceph.com", nil, false},
		{"driver.longhorn.io", map[string]string{"nfsOptions": "vers=4.1"}, false},
	} {
		NewWithT(t).Expect(backend.Of(&storagev1.StorageClass{Provisioner: c.provisioner, Parameters: c.parameters}).Exports).To(Equal(c.exports), "%v", c)
	}
}
