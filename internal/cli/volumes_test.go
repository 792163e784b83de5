package cli

import (
	"encoding/json"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/cli/volumes"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/testenv"
)

func bridged(namespace, name, clusterID string, tenancy record.Tenancy) metav1.ObjectMeta {
	meta := metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{infrav1.ClusterID: clusterID, infrav1.TenantStorageLabel: "true"}}
	tenancy.Cluster = record.Cluster{Namespace: "team", Name: clusterID, ID: clusterID}
	tenancy.Write(&meta)
	record.Volume{Size: 1 << 30, Zones: []string{"a"}}.Write(&meta)
	return meta
}

// The one server is the management cluster, and through a credential also its infra cluster.
func TestVolumes(t *testing.T) {
	server, err := testenv.Start(testenv.Berth, testenv.ClusterAPI, testenv.KubeVirt, testenv.Snapshots)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() { NewWithT(t).Expect(server.Stop()).To(Succeed()) })
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	NewWithT(t).Expect(os.WriteFile(kubeconfig, server.Kubeconfig, 0o600)).To(Succeed())
	team, home := server.Namespace(t), server.Namespace(t)

	bridge := &infrav1.StorageBridge{ObjectMeta: metav1.ObjectMeta{Namespace: team, Name: "live"}, Spec: infrav1.StorageBridgeSpec{ClusterName: "live"}}
	bridge.Annotations = map[string]string{infrav1.ClusterID: "live", infrav1.InfraNamespaceAnnotation: home, infrav1.CredentialAnnotation: "infra"}
	system := &corev1.Namespace{}
	NewWithT(t).Expect(server.Client.Get(t.Context(), client.ObjectKey{Name: metav1.NamespaceSystem}, system)).To(Succeed())
	record.Infra{UID: string(system.UID)}.Write(bridge)
	vm := &kubevirtv1.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Namespace: home, Name: "worker"}}
	vm.Spec.Template = &kubevirtv1.VirtualMachineInstanceTemplateSpec{Spec: kubevirtv1.VirtualMachineInstanceSpec{Volumes: []kubevirtv1.Volume{
		{Name: "disk", VolumeSource: kubevirtv1.VolumeSource{DataVolume: &kubevirtv1.DataVolumeSource{Name: "attached"}}},
	}}}
	snapshot := &snapshotv1.VolumeSnapshot{ObjectMeta: bridged(home, "snap", "deleted", record.Tenancy{Policy: "Retain", Kept: record.KeptByPolicy})}
	snapshot.Spec.Source.PersistentVolumeClaimName = new("source")
	server.Create(t, bridge, vm, snapshot,
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: team, Name: "infra"}, Data: map[string][]byte{"kubeconfig": server.Kubeconfig}},
		&clusterv1.Cluster{
			ObjectMeta: metav1.ObjectMeta{Namespace: team, Name: "live", Annotations: map[string]string{infrav1.ClusterID: "live"}},
			Spec:       clusterv1.ClusterSpec{Paused: new(false)},
		},
		&cdiv1.DataVolume{ObjectMeta: metav1.ObjectMeta{Namespace: home, Name: "boot", Labels: map[string]string{infrav1.ClusterID: "live"}}},
	)
	claim, pv := &record.Claim{Namespace: "shop", Name: "db"}, &record.PersistentVolume{Class: "fast"}
	for _, meta := range []metav1.ObjectMeta{
		bridged(home, "attached", "live", record.Tenancy{Policy: "Delete", Use: record.UseBound, Claim: claim, Volume: pv}),
		bridged(home, "released", "live", record.Tenancy{Policy: "Retain", Use: record.UseReleased}),
		bridged(home, "dropped", "live", record.Tenancy{Policy: "Retain"}),
		bridged(home, "moving", "deleted", record.Tenancy{Policy: "Retain", Kept: record.KeptByPolicy, Move: &record.Move{Request: "rescue"}}),
		bridged(home, "new", "live", record.Tenancy{}),
		bridged(home, "source", "deleted", record.Tenancy{Policy: "Delete", Use: record.UseBound, Kept: record.KeptAsSource}),
		bridged(home, "unknown", "deleted", record.Tenancy{Policy: "Delete", Use: record.UseBound, Kept: record.KeptAsUnknown}),
		bridged(home, "elsewhere", "not-found", record.Tenancy{Policy: "Retain", Use: record.UseBound}),
	} {
		server.Create(t, &cdiv1.DataVolume{ObjectMeta: meta})
	}

	run := func(args ...string) outcome {
		return execute(t, Volumes(), "", append(args, "--kubeconfig", kubeconfig)...)
	}
	states := func(args ...string) map[string]volumes.State {
		var l volumes.Inventory
		NewWithT(t).Expect(json.Unmarshal([]byte(run(append(args, "-o", "json")...).Output), &l)).To(Succeed())
		all := map[string]volumes.State{}
		for _, e := range append(l.Volumes, l.Snapshots...) {
			all[e.Name] = e.State
		}
		return all
	}
	all := map[string]volumes.State{
		"attached": "in use", "new": "in use", "released": "released", "dropped": "retained", "source": "retained", "snap": "retained",
		"elsewhere": "retained", "moving": "retained", "unknown": "orphaned",
	}

	t.Run("lists every bridged volume once, also through a bridge's credential", func(t *testing.T) {
		g := NewWithT(t)
		g.Expect(states()).To(Equal(all))
		g.Expect(states("-n", team)).To(Equal(all))
		table := run()
		g.Expect(table.Status).To(BeZero())
		g.Expect(table.Output).To(MatchRegexp(`\nattached +team/live +shop/db +fast +1Gi +a +Delete +in use +worker\n`))
		g.Expect(strings.Count(table.Output, "attached")).To(Equal(1))
	})

	t.Run("lists the rest when one infra cluster cannot be read", func(t *testing.T) {
		NewWithT(t).Expect(run("--credential", team+"/absent")).To(And(
			HaveField("Status", 2), HaveField("Error", ContainSubstring(team+"/absent")), HaveField("Output", ContainSubstring("attached"))))
	})

	t.Run("does not list another infra cluster for a bridge's own", func(t *testing.T) {
		strayed := &infrav1.StorageBridge{ObjectMeta: metav1.ObjectMeta{Namespace: server.Namespace(t), Name: "live", Annotations: maps.Clone(bridge.Annotations)}, Spec: bridge.Spec}
		record.Infra{UID: "another"}.Write(strayed)
		server.Create(t, strayed, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: strayed.Namespace, Name: "infra"}, Data: map[string][]byte{"kubeconfig": server.Kubeconfig}})
		NewWithT(t).Expect(run("-n", strayed.Namespace)).To(And(
			HaveField("Status", 2), HaveField("Error", ContainSubstring("now reaches another")), HaveField("Output", Not(ContainSubstring("attached")))))
		NewWithT(t).Expect(server.Client.Delete(t.Context(), strayed)).To(Succeed())
	})

	t.Run("deletes nothing if one name is refused", func(t *testing.T) {
		g := NewWithT(t)
		for name, cause := range map[string]string{
			"attached": "VM worker lists it", "released": "delete it there", "new": "not recorded yet", "source": "snap needs source",
			"elsewhere": "--cluster-gone", "moving": "VolumeRelocation rescue", "boot": "no bridged volume",
		} {
			g.Expect(run("delete", "unknown", name)).To(And(HaveField("Status", 1), HaveField("Error", ContainSubstring(cause))))
		}
		g.Expect(states()).To(Equal(all))
	})

	t.Run("deletes the one of two namesakes that is named with its namespace", func(t *testing.T) {
		g, other := NewWithT(t), server.Namespace(t)
		server.Create(t, &cdiv1.DataVolume{ObjectMeta: bridged(other, "dropped", "live", record.Tenancy{Policy: "Retain"})})
		g.Expect(run("delete", "dropped")).To(HaveField("Error", ContainSubstring("put the infra namespace first")))
		g.Expect(run("delete", other+"/dropped")).To(HaveField("Output", "deleted "+other+"/dropped\n"))
	})

	t.Run("deletes one that changed meanwhile only at the next attempt", func(t *testing.T) {
		g, other := NewWithT(t), server.Namespace(t)
		dv := &cdiv1.DataVolume{ObjectMeta: bridged(other, "changing", "deleted", record.Tenancy{Policy: "Retain", Kept: record.KeptByPolicy})}
		server.Create(t, dv)
		change := sync.OnceValue(func() error {
			dv.Labels["changed"] = "true"
			return server.Client.Update(t.Context(), dv)
		})
		proxied := filepath.Join(t.TempDir(), "kubeconfig")
		g.Expect(os.WriteFile(proxied, testenv.NewProxy(t, server.Config, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			if r.Method == http.MethodGet || change() == nil {
				server.ServeHTTP(w, r)
			}
		}).Kubeconfig, 0o600)).To(Succeed())
		attempt := func() outcome {
			return execute(t, Volumes(), "", "delete", "changing", "-n", other, "--kubeconfig", proxied)
		}
		g.Expect(attempt()).To(HaveField("Error", ContainSubstring("look at it again")))
		g.Expect(attempt()).To(HaveField("Output", "deleted "+other+"/changing\n"))
	})

	t.Run("deletes retained and orphaned ones by name", func(t *testing.T) {
		g := NewWithT(t)
		g.Expect(run("delete", "source", "snap", home+"/unknown")).To(HaveField("Status", 0))
		g.Expect(run("delete", "elsewhere", "--cluster-gone")).To(HaveField("Output", "deleted "+home+"/elsewhere\n"))
		var left cdiv1.DataVolumeList
		g.Expect(server.Client.List(t.Context(), &left, client.InNamespace(home))).To(Succeed())
		g.Expect(left.Items).To(HaveLen(6))
		g.Expect(states()).To(Equal(map[string]volumes.State{
			"attached": "in use", "new": "in use", "released": "released", "dropped": "retained", "moving": "retained",
		}))
	})
}
