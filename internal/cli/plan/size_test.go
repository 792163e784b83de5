package plan_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/cli/plan"
	"github.com/capi-berth/berth/internal/rules/classes"
	"github.com/capi-berth/berth/internal/rules/topology"
)

func fleet(bridges, classes int) (objects []client.Object) {
	for i := range bridges {
		objects = append(objects, &infrav1.StorageBridge{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("bridge-", i)}})
	}
	for i := range classes {
		objects = append(objects, &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("class-", i)}, Provisioner: "nfs.csi.k8s.io"})
	}
	return objects
}

func TestAPlanThatWouldBeHugeIsRefusedBeforehand(t *testing.T) {
	g := NewWithT(t)
	g.Expect(plan.CheckSize(fleet(2000, 2000))).To(MatchError(ContainSubstring("2000 StorageBridges on 2000 StorageClasses would be larger than 32 MiB")))
	large := fleet(2000, 30)
	g.Expect(plan.CheckSize(large)).To(Succeed())
	for i := range 1000 {
		large = append(large, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("host-", i)}})
	}
	g.Expect(plan.CheckSize(large)).To(MatchError(ContainSubstring("1000 Nodes would take too long")))
}

func TestAnOverrideThatMatchesNoClassIsShown(t *testing.T) {
	objects := fleet(1, 1)
	objects[0].(*infrav1.StorageBridge).Spec.Overrides = []infrav1.ClassOverride{{InfraClass: "class-0"}, {InfraClass: "klass-0", ReclaimPolicy: corev1.PersistentVolumeReclaimRetain}}
	var table strings.Builder
	g, p := NewWithT(t), plan.Make(t.Context(), plan.Files(objects), topology.Keys{})
	g.Expect(p.Unmatched).To(ConsistOf(HaveField("Unmatched", classes.Unmatched{Field: "spec.overrides", Name: "klass-0", Retains: true})))
	g.Expect(plan.Formats["table"](&table, p)).To(Succeed())
	g.Expect(table.String()).To(ContainSubstring("spec.overrides has klass-0, which matches no infra class"))
}
