package topology_test

import (
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// marked returns a default class that is named after its zone.
func marked(zone, annotation string, created int64) *storagev1.StorageClass {
	c := class(zone, "zone="+zone)
	c.Annotations = map[string]string{annotation: "true"}
	c.CreationTimestamp = metav1.NewTime(time.Unix(created, 0))
	return c
}

func claim(name, class, volume string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PersistentVolumeClaimSpec{StorageClassName: &class, VolumeName: volume},
	}
}

func populated() infra {
	const kubernetesDefault, virtDefault = "storageclass.kubernetes.io/is-default-class", "storageclass.kubevirt.io/is-default-virt-class"
	return infra{
		classes: []*storagev1.StorageClass{
			class("a", "zone=a"), immediate(class("eager", "zone=a,b"), ebs),
			marked("older", kubernetesDefault, 1), marked("tied", kubernetesDefault, 2), marked("default", kubernetesDefault, 2),
			marked("virt", virtDefault, 1),
		},
		claims: []*corev1.PersistentVolumeClaim{
			claim("pending", "a", ""), claim("undecided", "eager", ""), claim("moved", "a", "in-b"), claim("settled", "eager", "in-b"),
			claim("orphan", "gone", "in-b"), claim("roaming", "a", "anywhere"), claim("lost", "a", "gone"),
			{ObjectMeta: metav1.ObjectMeta{Name: "static"}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "anywhere"}},
		},
		volumes: []*corev1.PersistentVolume{volume("in-b", "vendor=b"), volume("anywhere")},
		dataVolumes: []*cdiv1.DataVolume{
			{ObjectMeta: metav1.ObjectMeta{Name: "unclaimed"}, Spec: second("a")},
			{ObjectMeta: metav1.ObjectMeta{Name: "moved"}, Spec: second("a")},
			{ObjectMeta: metav1.ObjectMeta{Name: "settled"}, Spec: second("eager")},
		},
		preferences: []*instancetypev1.VirtualMachinePreference{
			{ObjectMeta: metav1.ObjectMeta{Name: "silent"}},
			{ObjectMeta: metav1.ObjectMeta{Name: "picky"}, Spec: instancetypev1.VirtualMachinePreferenceSpec{
				Volumes: &instancetypev1.VolumePreferences{PreferredStorageClassName: "a"},
			}},
		},
	}
}

func unnamed() *machine {
	return on().disk("root", cdiv1.DataVolumeSpec{Storage: &cdiv1.StorageSpec{}})
}

func (m *machine) preferring(name string) *machine {
	m.vm.Spec.Preference = &kubevirtv1.PreferenceMatcher{Name: name}
	return m
}

func onClaim(name string) *machine {
	return on().volume(kubevirtv1.VolumeSource{PersistentVolumeClaim: &kubevirtv1.PersistentVolumeClaimVolumeSource{
		PersistentVolumeClaimVolumeSource: corev1.PersistentVolumeClaimVolumeSource{ClaimName: name},
	}})
}

func onDataVolume(name string) *machine {
	return on().volume(kubevirtv1.VolumeSource{DataVolume: &kubevirtv1.DataVolumeSource{Name: name}})
}

func TestEveryKindOfDiskIsTracedToItsZone(t *testing.T) {
	for name, row := range map[string]struct {
		machine *machine
		zone    string
	}{
		"storage takes the default for VMs": {unnamed(), "virt"},
		"pvc takes the newest, then first":  {on().disk("root", cdiv1.DataVolumeSpec{PVC: &corev1.PersistentVolumeClaimSpec{}}), "default"},
		"an archive is no VM disk":          {on().disk("root", cdiv1.DataVolumeSpec{Storage: &cdiv1.StorageSpec{}, ContentType: cdiv1.DataVolumeArchive}), "default"},
		"an empty class is no class":        {on().disk("root", second("")).preferring("picky"), ""},
		"a preference goes before defaults": {unnamed().preferring("picky"), "a"},
		"a preference may name no class":    {unnamed().preferring("silent"), "virt"},
		"a name needs no preference":        {on("virt").preferring("absent"), "virt"},
		"an inferred preference is unknown": {unnamed().preferring(""), ""},
		"a template may name its volume":    {on().disk("root", cdiv1.DataVolumeSpec{Storage: &cdiv1.StorageSpec{VolumeName: "in-b"}}), "b"},

		"a pending claim follows its class":  {onClaim("pending"), "a"},
		"a volume overrules its class":       {onClaim("moved"), "b"},
		"also when it has no affinity":       {onClaim("roaming"), ""},
		"a volume needs no class":            {onClaim("orphan"), "b"},
		"a bound volume is past its binding": {onClaim("settled").in("b"), "b"},
		"a DataVolume without a claim":       {onDataVolume("unclaimed"), "a"},
		"a DataVolume with a claim":          {onDataVolume("moved"), "b"},
		"a claim that outlived its owner":    {onDataVolume("orphan"), "b"},
		"the claim behind an ephemeral disk": {on().volume(kubevirtv1.VolumeSource{Ephemeral: &kubevirtv1.EphemeralVolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "moved"},
		}}), "b"},
	} {
		t.Run(name, func(t *testing.T) {
			NewWithT(t).Expect(row.machine.decide(populated())).To(And(HaveField("Zone", row.zone), HaveField("Denied", BeEmpty())))
		})
	}
}

func TestADiskWithNoClassAndNoDefaultConstrainsNothing(t *testing.T) {
	NewWithT(t).Expect(unnamed().decide(classes)).To(And(HaveField("Zones", BeNil()), HaveField("Reason", ContainSubstring("no default"))))
}

func TestWhatIsMissingIsWaitedFor(t *testing.T) {
	g := NewWithT(t)
	failure := func(m *machine) error {
		_, err := m.decide(populated())
		return err
	}
	g.Expect(failure(on("late"))).To(beProblem(topology.ReasonClassNotFound, false, "disk late-disk", "StorageClass late"))
	g.Expect(failure(onClaim("late"))).To(beProblem(topology.ReasonClaimNotFound, false, "PersistentVolumeClaim late"))
	g.Expect(failure(onDataVolume("late"))).To(beProblem(topology.ReasonClaimNotFound, false, "DataVolume late"))
	g.Expect(failure(onClaim("lost"))).To(beProblem(topology.ReasonVolumeNotFound, false, "PersistentVolume gone"))
	g.Expect(failure(unnamed().preferring("late"))).To(beProblem(topology.ReasonPreferenceNotFound, false, "preference late"))
	g.Expect(failure(onClaim("undecided").in("a"))).To(beProblem(topology.ReasonImmediateBinding, true))
}

func TestAFailedReadIsNeverAbsence(t *testing.T) {
	failClasses := func(i *infra, err error) { i.classErr = err }
	failVolumes := func(i *infra, err error) { i.volumeErr = err }
	failClaims := func(i *infra, err error) { i.claimErr = err }
	for name, row := range map[string]struct {
		machine      *machine
		fail         func(*infra, error)
		denied, zone string
	}{
		"classes":                      {on("a"), failClasses, "list storageclasses.storage.k8s.io", ""},
		"classes, in a failure domain": {on("a").in("b"), failClasses, "list storageclasses.storage.k8s.io", "b"},
		"a volume":                     {onClaim("roaming"), failVolumes, "get persistentvolumes", "a"},
		"a volume that is bound":       {onClaim("settled").in("b"), failVolumes, "get persistentvolumes", "b"},
		"a volume without its class":   {onClaim("orphan"), failVolumes, "get persistentvolumes", ""},
		"a volume that had no class":   {onClaim("static"), failVolumes, "get persistentvolumes", ""},
		"a claim":                      {onClaim("moved"), failClaims, "list persistentvolumeclaims", ""},
		"a DataVolume's claim":         {onDataVolume("settled").in("b"), failClaims, "list persistentvolumeclaims", "b"},
		"a claim with no DataVolume":   {onDataVolume("orphan"), failClaims, "list persistentvolumeclaims", ""},
		"a DataVolume": {
			onDataVolume("unclaimed"), func(i *infra, err error) { i.dataVolumeErr = err }, "list datavolumes.cdi.kubevirt.io", "",
		},
		"a preference": {
			unnamed().preferring("picky"), func(i *infra, err error) { i.preferenceErr = err },
			"list virtualmachineclusterpreferences.instancetype.kubevirt.io", "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			inventory := populated()
			row.fail(&inventory, errForbidden)
			g.Expect(row.machine.decide(inventory)).To(And(HaveField("Zone", row.zone), HaveField("Denied", ConsistOf(row.denied))))

			timeout := errors.New("timeout")
			row.fail(&inventory, timeout)
			_, err := row.machine.decide(inventory)
			g.Expect(problem.Transient(err)).To(MatchError(timeout))
		})
	}
}

func TestAnUnreachableClusterIsNotAClassThatIsGone(t *testing.T) {
	inventory := populated()
	inventory.volumeErr, inventory.classErr = errForbidden, problem.Waiting("Unreachable", "no answer")
	_, err := onClaim("moved").decide(inventory)
	NewWithT(t).Expect(err).To(beProblem("Unreachable", false, "no answer"))
}
