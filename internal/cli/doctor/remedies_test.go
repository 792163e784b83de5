package doctor_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/cli"
	"github.com/capi-berth/berth/internal/cli/credentials"
	"github.com/capi-berth/berth/internal/cli/doctor"
	"github.com/capi-berth/berth/internal/testenv"
)

// remedyOf returns the remedy of the one finding that has the words.
func remedyOf(g Gomega, findings []doctor.Finding, words string) string {
	var found doctor.Finding
	g.Expect(findings).To(ContainElement(HaveField("Text", ContainSubstring(words)), &found))
	return found.Remedy
}

func mentioning(words string) OmegaMatcher {
	return ContainElement(HaveField("Text", ContainSubstring(words)))
}

// soon waits for the API server's authorizer, which lags behind a new role.
func soon(t *testing.T, namespace string) AsyncAssertion {
	return NewWithT(t).Eventually(examine).WithArguments(t, server.Config, namespace).WithTimeout(time.Minute).WithPolling(100 * time.Millisecond)
}

// printRBAC runs the command that a remedy names, as it stands there.
func printRBAC(t *testing.T, remedy string) []byte {
	g := NewWithT(t)
	command := regexp.MustCompile("`berth credentials (rbac.*?)`").FindStringSubmatch(remedy)
	g.Expect(command).NotTo(BeNil(), remedy)
	var output bytes.Buffer
	cmd := cli.Credentials()
	cmd.SetArgs(strings.Fields(command[1]))
	cmd.SetOut(&output)
	g.Expect(cmd.ExecuteContext(t.Context())).To(Succeed())
	return output.Bytes()
}

func TestACredentialIsMendedByTheCommandsAsTheyArePrinted(t *testing.T) {
	g, team, vms := NewWithT(t), server.Namespace(t), server.Namespace(t)
	t.Cleanup(func() {
		for _, kind := range []client.Object{&admissionregistrationv1.ValidatingAdmissionPolicyBinding{}, &admissionregistrationv1.ValidatingAdmissionPolicy{}} {
			g.Expect(server.Client.DeleteAllOf(context.Background(), kind)).To(Succeed())
		}
	})
	user := server.User(t, rbacv1.PolicyRule{APIGroups: []string{"kubevirt.io"}, Resources: []string{"virtualmachines"}, Verbs: []string{"*"}})
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: team, Name: "infra"}, Data: map[string][]byte{"kubeconfig": user.Kubeconfig, "namespace": []byte(vms)}}
	server.Create(t, secret, &infrav1.KubevirtCluster{
		ObjectMeta: metav1.ObjectMeta{Namespace: team, Name: "shop"}, Spec: infrav1.KubevirtClusterSpec{InfraClusterSecretRef: &corev1.ObjectReference{Name: "infra"}},
	})
	soon(t, team).Should(find(doctor.Warning, "let the credential list and watch validatingadmissionpolicies and validatingadmissionpolicybindings"))
	server.Grant(t, user, admissionregistrationv1.GroupName, "validatingadmissionpolicies", "list", "watch")
	server.Grant(t, user, admissionregistrationv1.GroupName, "validatingadmissionpolicybindings", "list", "watch")
	soon(t, team).Should(mentioning("berth-kept-volumes is missing"))

	findings := examine(t, server.Config, team)
	objects := printRBAC(t, remedyOf(g, findings, "the credential may not"))
	g.Expect(printRBAC(t, remedyOf(g, findings, "cannot use CDI"))).To(Equal(objects), "CDI is installed")
	g.Expect(printRBAC(t, remedyOf(g, findings, "berth-kept-volumes is missing"))).To(Equal(objects))
	for _, holder := range []string{"manager", "bridge"} {
		_, err := credentials.Account{Namespace: vms, Name: "berth-" + holder}.Secret(t.Context(), server.Config, "", client.ObjectKey{})
		g.Expect(err).To(HaveOccurred())
		g.Expect(string(printRBAC(t, err.Error()))).To(ContainSubstring("name: berth-" + holder + ":" + vms))
	}
	g.Expect(testenv.Apply(t.Context(), server.Client, objects)).To(Succeed())

	// No controller here would fill in the account's token.
	account := rest.CopyConfig(server.Config)
	account.Impersonate.UserName = "system:serviceaccount:" + vms + ":berth-manager"
	secret.Data["kubeconfig"] = testenv.NewProxy(t, account, func(w http.ResponseWriter, r *http.Request, server http.Handler) { server.ServeHTTP(w, r) }).Kubeconfig
	g.Expect(server.Client.Update(t.Context(), secret)).To(Succeed())
	soon(t, team).Should(And(find(doctor.Fine, "the credential has every permission"), find(doctor.Fine, "CDI answers"), find(doctor.Fine, "cannot be deleted")))
}

func TestAUserWhoMayNotLookAtALocalInfraClusterIsNotSentForACredential(t *testing.T) {
	g, namespace := NewWithT(t), server.Namespace(t)
	reads := []string{"get", "list", "watch"}
	user := server.User(t, rbacv1.PolicyRule{APIGroups: []string{"apiextensions.k8s.io", infrav1.GroupVersion.Group, "kubevirt.io"}, Resources: []string{"*"}, Verbs: reads})
	findings := func() AsyncAssertion {
		return g.Eventually(func() ([]doctor.Finding, error) {
			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			config := rest.CopyConfig(user.Config)
			config.QPS = -1
			return doctor.Examine(ctx, config, doctor.Options{Namespace: namespace, Manager: "nobody"})
		}).WithTimeout(time.Minute).WithPolling(100 * time.Millisecond)
	}
	advised := HaveField("Remedy", "run this as a user who may read the cluster and impersonate nobody")
	findings().Should(ContainElements(
		And(HaveField("Text", HavePrefix("cannot use CDI")), advised), And(HaveField("Text", HavePrefix("cannot check the permissions")), advised),
		And(HaveField("Text", HavePrefix("cannot check the hosts")), advised)))
	server.Grant(t, user, "*", "*", reads...)
	server.Grant(t, user, corev1.GroupName, "users", "impersonate")
	findings().Should(And(Not(ContainElement(advised)), find(doctor.Warning, "--manager-user if it runs as another user")))
}

func TestAnInstallIsAdvisedByWhatIsThere(t *testing.T) {
	g, namespace := NewWithT(t), server.Namespace(t)
	// serving plays a cluster that lacks some CRDs, and has others with no label and no version.
	serving := func(missing []string, foreign ...string) []doctor.Finding {
		return examine(t, &rest.Config{Host: testenv.NewProxy(t, server.Config, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			plural, _, isCRD := strings.Cut(path.Base(r.URL.Path), ".")
			switch {
			case isCRD && slices.Contains(missing, plural):
				w.WriteHeader(http.StatusNotFound)
			case isCRD && slices.Contains(foreign, plural):
				w.Header().Set("Content-Type", "application/json")
				_, _ = fmt.Fprint(w, `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}`)
			default:
				server.ServeHTTP(w, r)
			}
		}).URL}, namespace)
	}
	g.Expect(serving([]string{"storagebridges"}, "clusters")).To(And(
		find(doctor.Broken, "clusterctl init --infrastructure berth"), find(doctor.Broken, "`clusterctl upgrade plan`")))
	g.Expect(serving([]string{"storagebridges"}, "kubevirtmachines")).To(And(
		find(doctor.Broken, "besideCAPK=true"), find(doctor.Warning, "none if CAPK is to stay"), Not(ContainElement(HaveField("Remedy", ContainSubstring("clusterctl init"))))))
	g.Expect(serving(nil)).To(find(doctor.Fine, "the CRDs of Cluster API and Berth are installed"))
}

func TestAClassGetsAHostInItsZoneAndNoHostAFalseLabel(t *testing.T) {
	g, namespace := NewWithT(t), server.Namespace(t)
	add := func(obj client.Object) {
		server.Create(t, obj)
		t.Cleanup(func() { g.Expect(server.Client.Delete(context.Background(), obj)).To(Succeed()) })
	}
	g.Expect(examine(t, server.Config, namespace)).To(find(doctor.Broken, "add a class on remote storage"))
	add(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "far"}, Provisioner: "ebs.csi.aws.com", AllowedTopologies: []corev1.TopologySelectorTerm{
		{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: corev1.LabelTopologyZone, Values: []string{"far"}}}},
	}})
	g.Expect(examine(t, server.Config, namespace)).To(And(find(doctor.Fine, "can follow a migrating VM"), find(doctor.Warning, "have no host: far; add a host there")))
	add(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "far", Labels: map[string]string{corev1.LabelTopologyZone: "far", "kubevirt.io/schedulable": "true"}}})
	g.Expect(examine(t, server.Config, namespace)).To(find(doctor.Fine, "1 hosts are in 1 zones"))
}
