package e2e_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"os"
	"regexp"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab"
)

var _ = Describe("A team on a shared management cluster", Label("remote-only"), Ordered, func() {
	var (
		cluster *lab.Cluster
		token   string
	)
	// Each machine is named after the flag or annotation that would let it through.
	refusals := map[string]string{
		"shared-with":               infrav1.ReasonCredentialRefused,
		"allow-any-local-namespace": infrav1.ReasonNamespaceRefused,
		"allow-unsafe-kubeconfigs":  infrav1.ReasonCredentialRefused,
	}

	BeforeAll(func(ctx context.Context) {
		cluster = hostedCluster(ctx, lab.ClusterSpec{Name: "team"})
		theirs := lab.Credential{Infra: theLab.Management, Namespace: "other-team", Secret: client.ObjectKey{Namespace: "other-team", Name: "infra"}}
		Expect(theLab.IssueCredential(ctx, theirs, "manager")).To(Succeed())

		kubeconfig := must(reread(management, &corev1.Secret{ObjectMeta: named("other-team", "infra")})(ctx)).Data["kubeconfig"]
		unsafe := must(clientcmd.Load(kubeconfig))
		for _, user := range unsafe.AuthInfos {
			token, user.Token, user.TokenFile = user.Token, "", must(theLab.WriteFile("token", []byte(user.Token)))
		}
		for name, text := range map[string][]byte{"unsafe": must(clientcmd.Write(*unsafe)), "spoilt": append(kubeconfig, "]: "+token...)} {
			Expect(management.Create(ctx, &corev1.Secret{ObjectMeta: named(cluster.Namespace, name), Data: map[string][]byte{"kubeconfig": text}})).To(Succeed())
		}

		through := func(namespace, name string) func(*infrav1.KubevirtMachineSpec) {
			return func(m *infrav1.KubevirtMachineSpec) {
				m.InfraClusterSecretRef = &corev1.ObjectReference{Namespace: namespace, Name: name}
			}
		}
		for name, change := range map[string]func(*infrav1.KubevirtMachineSpec){
			"shared-with":               through("other-team", "infra"),
			"allow-any-local-namespace": func(m *infrav1.KubevirtMachineSpec) { m.VirtualMachineTemplate.ObjectMeta.Namespace = "other-team" },
			"allow-unsafe-kubeconfigs":  through("", "unsafe"),
			"spoilt":                    through("", "spoilt"),
		} {
			Expect(cluster.AddMachine(ctx, name, lab.Worker{Machine: change})).To(Succeed())
		}
	})

	It("cannot reach another team's namespace or the manager's files, and is told what would allow it", func(ctx context.Context) {
		for flag, reason := range refusals {
			Eventually(ctx, kubevirtMachine(cluster, flag)).Should(haveCondition(clusterv1.ReadyCondition, metav1.ConditionFalse, reason, flag))
		}
		Expect(theLab.Management.KubeVirt.KubevirtV1().VirtualMachines("other-team").List(ctx, metav1.ListOptions{})).To(HaveField("Items", BeEmpty()))
	})

	It("gets its machines once the operator sets those", func(ctx context.Context) {
		share(ctx, client.ObjectKey{Namespace: "other-team", Name: "infra"}, cluster.Namespace)
		Expect(theLab.Berth.Restart(ctx, "--credential-namespaces=other-team", "--allow-any-local-namespace", "--allow-unsafe-kubeconfigs", "--v=4")).To(Succeed())
		DeferCleanup(func(ctx context.Context) error {
			Expect(cluster.Delete(ctx)).To(Succeed())
			return theLab.Berth.Restart(ctx)
		})
		for name := range refusals {
			Eventually(ctx, kubevirtMachine(cluster, name)).Should(HaveField("Status.NodeUpdated", true))
		}

		By("logging once that it has made a VM")
		Expect(regexp.MustCompile(`"Created VirtualMachine".* object="\S+/shared-with"`).FindAll(must(os.ReadFile(theLab.Berth.Log())), -1)).To(HaveLen(1))

		By("finding neither its userdata nor a credential in a log, an Event or a status")
		Eventually(ctx, kubevirtMachine(cluster, "spoilt")).Should(haveCondition(clusterv1.ReadyCondition, metav1.ConditionFalse, infrav1.ReasonCredentialInvalid))
		userdata := must(reread(management, &corev1.Secret{ObjectMeta: named(cluster.Namespace, "shared-with")})(ctx)).Data["value"]
		joinToken := regexp.MustCompile(`token: (\w+\.\w+)`).FindSubmatch(userdata)[1]
		for place, text := range map[string][]byte{
			"the log":      must(os.ReadFile(theLab.Berth.Log())),
			"the Events":   must(json.Marshal(listIn[corev1.EventList](ctx, management, cluster.Namespace))),
			"the machines": must(json.Marshal(listIn[infrav1.KubevirtMachineList](ctx, management, cluster.Namespace))),
		} {
			Expect(string(text)).To(ContainSubstring(cluster.Namespace), place)
			for _, secret := range []string{token, string(joinToken), base64.StdEncoding.EncodeToString(userdata)} {
				Expect(string(text)).NotTo(ContainSubstring(secret), place)
			}
		}
	})
})
