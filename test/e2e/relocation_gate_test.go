package e2e_test

import (
	"bytes"
	"context"
	"encoding/pem"
	"net/http/httptest"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capi-berth/berth/test/lab"
)

const gateProbe = "gate-probe"

// writeGate is an admission webhook in the management cluster and the target. Each write of a relocation waits in it for
// the spec's verdict, so the spec can kill the manager at an exact step.
type writeGate struct {
	writes chan gatedWrite
	// open is closed when the spec no longer judges.
	open chan struct{}
}

type gatedWrite struct {
	what  string
	admit chan bool
}

func newWriteGate(ctx context.Context, target storageUser) *writeGate {
	GinkgoHelper()
	g := &writeGate{writes: make(chan gatedWrite), open: make(chan struct{})}
	server := httptest.NewTLSServer(&admission.Webhook{Handler: g})
	DeferCleanup(server.Close)
	g.install(ctx, server, management, "volumerelocations", "datavolumes", "virtualmachines/status")
	g.install(ctx, server, target.Client, "persistentvolumes", "persistentvolumeclaims")
	return g
}

func (g *writeGate) install(ctx context.Context, server *httptest.Server, c client.Client, resources ...string) {
	GinkgoHelper()
	create(ctx, c, &admissionregistrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "write-gate"},
		Webhooks: []admissionregistrationv1.ValidatingWebhook{{
			Name: "write-gate.berth.invalid", AdmissionReviewVersions: []string{"v1"}, TimeoutSeconds: new(int32(30)),
			SideEffects: new(admissionregistrationv1.SideEffectClassNoneOnDryRun),
			ClientConfig: admissionregistrationv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			Rules: []admissionregistrationv1.RuleWithOperations{{
				Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.Create, admissionregistrationv1.Update},
				Rule:       admissionregistrationv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"*"}, Resources: append(resources, "configmaps")},
			}},
		}},
	})
	Eventually(ctx, func() error {
		return c.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: gateProbe}}, client.DryRunAll)
	}).Should(MatchError(ContainSubstring("the gate is in force")))
}

// Handle implements admission.Handler.
func (g *writeGate) Handle(ctx context.Context, request admission.Request) admission.Response {
	if request.Name == gateProbe {
		return admission.Denied("the gate is in force")
	}
	if *request.DryRun || !ofRelocation(request) {
		return admission.Allowed("")
	}
	write := gatedWrite{what: string(request.Operation) + " " + request.Kind.Kind, admit: make(chan bool, 1)}
	select {
	case g.writes <- write:
		return admission.ValidationResponse(<-write.admit, "the manager was killed")
	case <-g.open:
	case <-ctx.Done():
	}
	return admission.Allowed("")
}

func ofRelocation(request admission.Request) bool {
	switch request.Kind.Kind {
	case "VirtualMachine": // KubeVirt stores the manager's removevolume call.
		removal := []byte("removeVolumeOptions")
		return bytes.Contains(request.Object.Raw, removal) && !bytes.Contains(request.OldObject.Raw, removal)
	case "VolumeRelocation", "DataVolume":
		return strings.HasSuffix(request.UserInfo.Username, ":berth-manager")
	}
	return bytes.Contains(request.Options.Raw, []byte(`"berth-relocation"`))
}

// killBetweenWrites gives each run of the manager one write, and sends it SIGKILL at the next, until done. It returns the
// writes that went through, each by another run.
func (g *writeGate) killBetweenWrites(ctx context.Context, done func() bool) (made []string) {
	GinkgoHelper()
	defer close(g.open)
	timeout := time.After(2 * lab.DefaultTimeout)
	for admitted := false; !done(); {
		select {
		case write := <-g.writes:
			if admitted = !admitted; admitted {
				write.admit <- true
				made = append(made, write.what)
				continue
			}
			theLab.Berth.Kill()
			write.admit <- false
			Expect(theLab.Berth.Start(ctx)).To(Succeed())
		case <-time.After(lab.PollInterval):
		case <-timeout:
			Fail("the relocation has not ended, after " + strings.Join(made, ", "))
		}
	}
	return made
}
