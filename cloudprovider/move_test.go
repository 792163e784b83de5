package cloudprovider_test

import (
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"

	"github.com/capi-berth/berth/cloudprovider"
)

func TestOnlyACredentialThatNoOtherNamespaceMayUseIsMarkedToMove(t *testing.T) {
	const move = clusterctlv1.ClusterctlMoveLabel
	for name, c := range map[string]struct {
		shared bool
		labels map[string]string
		want   types.GomegaMatcher
	}{
		"its namespace's own":             {false, nil, HaveKey(move)},
		"shared":                          {true, nil, Not(HaveKey(move))},
		"shared since it was marked":      {true, map[string]string{move: "berth", "team": "a"}, Equal(map[string]string{"team": "a"})},
		"shared, and the operator's mark": {true, map[string]string{move: ""}, HaveKey(move)},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			if c.shared {
				f.connector = cloudprovider.NewPool(t.Context(), server.Config, cloudprovider.Policy{CredentialNamespaces: []string{f.namespace}}).Connector()
				f.Expect(f.connector.Start(t.Context(), f.queue)).To(Succeed())
			}
			secret := &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "infra", Labels: c.labels},
				Data:       map[string][]byte{cloudprovider.KubeconfigKey: server.Kubeconfig},
			}
			server.Create(t, secret)

			f.until(cloudprovider.Target{SecretRef: &corev1.ObjectReference{Name: "infra"}}, beAbsent)

			f.Expect(server.Client.Get(t.Context(), f.key("infra"), secret)).To(Succeed())
			f.Expect(secret.Labels).To(c.want)
			f.Expect(secret.OwnerReferences).To(BeEmpty())
		})
	}
}
