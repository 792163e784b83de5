package machine_test

import (
	"slices"
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/internal/testenv"
)

func TestAMachineFollowsItsClustersCredentialOnceThatLeadsToItsVM(t *testing.T) {
	f := setup(t)
	f.useExternalInfra(f.Infra.Kubeconfig)
	f.create()
	f.awaitVM()
	machine := controllertest.Read(f.Fixture, f.Management, f.machine)
	point := func(name string) {
		f.Edit(f.Management, f.infraCluster, func() { f.infraCluster.Spec.InfraClusterSecretRef.Name = name })
	}

	point(f.Credential("another-cluster", f.Management.Kubeconfig, f.vm.Namespace).Name)
	f.Consistently(machine).Should(HaveField("Spec.InfraClusterSecretRef.Name", "infra"))
	f.await(infrav1.InfraReachableCondition, infrav1.ReasonConnected)

	point(f.Credential("renamed", f.Infra.Kubeconfig, f.vm.Namespace).Name)
	f.Delete(f.Management, &corev1.Secret{ObjectMeta: f.Meta("infra")})
	f.Eventually(machine).Should(HaveField("Spec.InfraClusterSecretRef.Name", "renamed"))
	f.Delete(f.Management, f.infraCluster, f.machine)
	f.AwaitGone(f.infra, f.vm)
}

func TestAMachineKeepsACredentialOfItsOwn(t *testing.T) {
	f := setup(t)
	f.useExternalInfra(f.Infra.Kubeconfig)
	f.machine.Spec.InfraClusterSecretRef = f.Credential("own", f.Infra.Kubeconfig, f.vm.Namespace)
	f.create()
	f.awaitVM()
	f.settle()
	f.Expect(f.machine.Spec.InfraClusterSecretRef.Name).To(Equal("own"))
}

func TestATemplateGetsNothingOfAnotherCluster(t *testing.T) {
	const theirs, uid = "theirs", "0b7f3c1e-5f0a-4b57-9c3e-2d1f6a8e4b90"
	type object = func(namespace string) client.Object
	labelled := func(obj client.Object, name string, labels map[string]string) object {
		return func(namespace string) client.Object {
			obj := obj.DeepCopyObject().(client.Object)
			obj.SetNamespace(namespace)
			obj.SetName(name)
			obj.SetLabels(labels)
			return obj
		}
	}
	ofAnother := map[string]string{infrav1.ClusterID: "another"}
	volume, secret := labelled(&cdiv1.DataVolume{}, theirs, ofAnother), labelled(&corev1.Secret{}, theirs, ofAnother)
	snapshot := labelled(&snapshotv1.VolumeSnapshot{Spec: snapshotv1.VolumeSnapshotSpec{
		Source: snapshotv1.VolumeSnapshotSource{PersistentVolumeClaimName: new("data")},
	}}, theirs, ofAnother)
	disk := func(source string) string {
		return `"template": {"spec": {"volumes": [{"name": "v", ` + source + `}]}}`
	}
	made := func(spec string) string {
		return `"template": {}, "dataVolumeTemplates": [{"metadata": {"name": "v"}, "spec": {` + spec + `}}]`
	}
	pointer := func(source, resolved cdiv1.DataSourceSource) object {
		return labelled(&cdiv1.DataSource{Spec: cdiv1.DataSourceSpec{Source: source}, Status: cdiv1.DataSourceStatus{Source: resolved}}, "pointer", nil)
	}
	claim, none := cdiv1.DataSourceSource{PVC: &cdiv1.DataVolumeSourcePVC{Name: theirs}}, cdiv1.DataSourceSource{}
	populator := labelled(&cdiv1.VolumeCloneSource{Spec: cdiv1.VolumeCloneSourceSpec{
		Source: corev1.TypedLocalObjectReference{Kind: "VolumeSnapshot", Name: theirs},
	}}, "pointer", nil)
	const pointed = `"sourceRef": {"kind": "DataSource", "name": "pointer"}`
	const foreign = "belongs to another cluster"
	for name, row := range map[string]struct {
		spec     string
		existing []object
		refusal  string
	}{
		"a volume":                 {disk(`"dataVolume": {"name": "theirs"}`), []object{volume}, foreign},
		"userdata":                 {disk(`"secret": {"secretName": "theirs"}`), []object{secret}, foreign},
		"network data":             {disk(`"cloudInitNoCloud": {"networkDataSecretRef": {"name": "theirs"}}`), []object{secret}, foreign},
		"a clone":                  {made(`"source": {"pvc": {"name": "theirs"}}`), []object{volume}, foreign},
		"a restore":                {made(`"source": {"snapshot": {"name": "theirs"}}`), []object{snapshot}, foreign},
		"a driver's restore":       {made(`"storage": {"dataSourceRef": {"kind": "VolumeSnapshot", "name": "theirs"}}`), []object{snapshot}, foreign},
		"an import's header":       {made(`"source": {"http": {"url": "http://x.invalid", "secretExtraHeaders": ["theirs"]}}`), []object{secret}, foreign},
		"CAPK's userdata":          {disk(`"secret": {"secretName": "theirs"}`), []object{labelled(&corev1.Secret{}, theirs, map[string]string{clusterv1.ClusterNameLabel: "c"})}, foreign},
		"kubevirt-csi's volume":    {disk(`"dataVolume": {"name": "pvc-` + uid + `"}`), []object{labelled(&cdiv1.DataVolume{}, "pvc-"+uid, nil)}, foreign},
		"Berth's account":          {disk(`"serviceAccount": {"serviceAccountName": "berth-manager"}`), []object{secret}, foreign},
		"what is yet to come":      {disk(`"secret": {"secretName": "next-userdata"}`), []object{secret}, "does not exist"},
		"an image of nobody's":     {made(`"source": {"pvc": {"name": "golden"}}`), []object{labelled(&cdiv1.DataVolume{}, "golden", nil)}, ""},
		"a DataSource":             {made(pointed), []object{volume, pointer(claim, none)}, foreign},
		"a chain of DataSources":   {made(pointed), []object{volume, pointer(none, claim)}, foreign},
		"an empty DataSource":      {made(pointed), []object{pointer(none, none)}, "leads nowhere"},
		"a hidden DataSource":      {made(`"sourceRef": {"kind": "DataSource", "namespace": "elsewhere", "name": "hidden"}`), []object{volume}, "may not read"},
		"a populator's source":     {made(`"storage": {"dataSourceRef": {"kind": "VolumeCloneSource", "name": "pointer"}}`), []object{snapshot, populator}, foreign},
		"a DataSource of nobody's": {made(pointed), []object{labelled(&cdiv1.DataVolume{}, theirs, nil), pointer(claim, none)}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.useInfra(f.Infra, f.Infra.Namespace(t))
			shared := &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Namespace: f.Management.Namespace(t), Name: "infra", Annotations: map[string]string{infrav1.SharedWithAnnotation: "*"}},
				Data:       map[string][]byte{"kubeconfig": f.Infra.User(t, slices.Concat(testenv.CAPKRules, readsSources)...).Kubeconfig, "namespace": []byte(f.vm.Namespace)},
			}
			f.Management.Create(t, shared)
			for _, existing := range row.existing {
				f.Infra.Create(t, existing(f.vm.Namespace))
			}
			f.infraCluster.Spec.InfraClusterSecretRef = &corev1.ObjectReference{Namespace: shared.Namespace, Name: shared.Name}
			f.machine.Spec.VirtualMachineTemplate.Spec.Raw = []byte("{" + row.spec + "}")
			f.create()
			if row.refusal == "" {
				f.awaitVM()
				return
			}
			f.await(infrav1.VMProvisionedCondition, infrav1.ReasonForeignSource, row.refusal)
			f.Expect(f.Exists(f.infra, f.vm)).To(BeFalse())

			f.Infra.Create(t, labelled(&cdiv1.DataVolume{}, "copy", nil)(f.vm.Namespace))
			respec(withTemplate("{" + made(`"source": {"pvc": {"name": "copy"}}`) + "}"))(f)
			f.awaitVM()
		})
	}
}

var readsSources = []rbacv1.PolicyRule{
	{APIGroups: []string{snapshotv1.GroupName}, Resources: []string{"volumesnapshots"}, Verbs: []string{"get"}},
	{APIGroups: []string{cdiv1.SchemeGroupVersion.Group}, Resources: []string{"datasources", "volumeclonesources"}, ResourceNames: []string{"pointer"}, Verbs: []string{"get"}},
}

func TestAQuantityOutOfBoundsInATemplateIsNamed(t *testing.T) {
	f := setup(t)
	f.machine.Spec.VirtualMachineTemplate.Spec.Raw = []byte(`{"template": {"spec": {"domain": {"memory": {"guest": "1e-999999999"}}}}}`)
	f.create()
	f.await(infrav1.VMProvisionedCondition, topology.ReasonInvalidTemplate, "template.spec.domain.memory.guest must be a quantity")
}

func TestALostClusterIDComesBackWhoeverAsksFirst(t *testing.T) {
	f := setup(t)
	f.infraCluster.Annotations = map[string]string{infrav1.ClusterID: f.Namespace}
	f.create()
	f.awaitVM()
	f.Expect(f.vm.Labels).To(HaveKeyWithValue(infrav1.ClusterID, f.Namespace))
}

func TestASharedCredentialServesASourceOnceItMayReadWhoseThatIs(t *testing.T) {
	f, user := setup(t), env.Infra.User(t, testenv.CAPKRules...)
	f.useInfra(f.Infra, f.Infra.Namespace(t))
	shared := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.Management.Namespace(t), Name: "infra", Annotations: map[string]string{infrav1.SharedWithAnnotation: "*"}},
		Data:       map[string][]byte{"kubeconfig": user.Kubeconfig, "namespace": []byte(f.vm.Namespace)},
	}
	f.Management.Create(t, shared)
	f.infraCluster.Spec.InfraClusterSecretRef = &corev1.ObjectReference{Namespace: shared.Namespace, Name: shared.Name}
	withVolume(`"persistentVolumeClaim": {"claimName": "` + f.BoundClaim(f.Infra, f.vm.Namespace, "", corev1.ReadWriteOnce, "") + `"}`)(f)
	f.create()
	f.await(infrav1.VMProvisionedCondition, infrav1.ReasonForeignSource, "PersistentVolumeClaim", "let it get that kind")
	f.Infra.Grant(t, user, corev1.GroupName, "persistentvolumeclaims", "get")
	f.awaitVM()
}
