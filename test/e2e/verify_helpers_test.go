package e2e_test

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/cli/credentials"
	"github.com/capi-berth/berth/internal/scheme"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

// verification is a running `berth verify`.
type verification struct {
	*gexec.Session
	site *sandbox
}

// verifyReport is the JSON as a user's script reads it.
type verifyReport struct {
	Run, Namespace, Result string
	Classes                []verifiedClass
	Withheld               []struct{ InfraClass, Reason string }
	Leftovers              []struct{ Object, Command string }
	Notes                  []string
}

type verifiedClass struct {
	Name, Zone, Result string
	Steps              []struct{ Name, Result, Message string }
}

// startVerify runs the command as the lab's administrator, with VMs and volumes that fit both labs. Later flags win.
func (s *sandbox) startVerify(flags ...string) verification {
	GinkgoHelper()
	cmd := exec.Command(lab.Binary(), append([]string{
		"verify", "--kubeconfig", theLab.Management.Kubeconfig, "-n", s.namespace, "-o", "json",
		"--image", lab.SmallGuestImage, "--memory", "128Mi", "--size", "384Mi",
	}, flags...)...)
	session := must(gexec.Start(cmd, io.Discard, GinkgoWriter))
	DeferCleanup(func() { <-session.Kill().Exited })
	return verification{session, s}
}

// id waits for the run's ID.
func (v verification) id(ctx context.Context) string {
	GinkgoHelper()
	announcement := regexp.MustCompile(`run (\w+) begins`)
	Eventually(ctx, v.Err.Contents).Should(MatchRegexp(announcement.String()))
	return string(announcement.FindSubmatch(v.Err.Contents())[1])
}

// firstVM is that of the class whose name comes first.
func (v verification) firstVM(ctx context.Context) client.ObjectKey {
	GinkgoHelper()
	return v.site.key("berth-verify-" + v.id(ctx) + "-1")
}

// end waits for the command, which has timeouts of its own, and returns its standard output.
func (v verification) end(ctx context.Context, status int) string {
	GinkgoHelper()
	select {
	case <-v.Exited:
	case <-ctx.Done():
	}
	Expect(v.ExitCode()).To(Equal(status), "%s", v.Out.Contents())
	return string(v.Out.Contents())
}

func (v verification) report(ctx context.Context, status int) (r verifyReport) {
	GinkgoHelper()
	out := v.end(ctx, status)
	Expect(out).NotTo(ContainSubstring(": null"))
	Expect(json.Unmarshal([]byte(out), &r)).To(Succeed())
	return r
}

// goThrough matches a class whose steps have these results, in order from provision to cleanup.
func goThrough(name, results string) types.GomegaMatcher {
	return And(HaveField("Name", name), WithTransform(func(class verifiedClass) string {
		var got []string
		for _, step := range class.Steps {
			got = append(got, step.Result)
		}
		return strings.Join(got, " ")
	}, Equal(results)))
}

const everyStepPassed = "passed passed passed passed passed passed passed passed passed"

// explain matches a class with a step whose message has the words.
func explain(step, words string) types.GomegaMatcher {
	return HaveField("Steps", ContainElement(And(HaveField("Name", step), HaveField("Message", ContainSubstring(words)))))
}

// contents names the sandbox's VMs and storage, and what is behind that storage.
func (s *sandbox) contents(ctx context.Context) (names []string) {
	GinkgoHelper()
	add := func(obj client.Object) {
		names = append(names, must(management.GroupVersionKindFor(obj)).Kind+"/"+obj.GetName())
	}
	for _, vm := range listIn[kubevirtv1.VirtualMachineList](ctx, management, s.namespace).Items {
		add(&vm)
	}
	for _, vmi := range listIn[kubevirtv1.VirtualMachineInstanceList](ctx, management, s.namespace).Items {
		add(&vmi)
	}
	for _, migration := range listIn[kubevirtv1.VirtualMachineInstanceMigrationList](ctx, management, s.namespace).Items {
		add(&migration)
	}
	for _, dv := range listIn[cdiv1.DataVolumeList](ctx, management, s.namespace).Items {
		add(&dv)
	}
	for _, claim := range listIn[corev1.PersistentVolumeClaimList](ctx, management, s.namespace).Items {
		add(&claim)
	}
	for _, snapshot := range listIn[snapshotv1.VolumeSnapshotList](ctx, management, s.namespace).Items {
		add(&snapshot)
	}
	for _, volume := range listIn[corev1.PersistentVolumeList](ctx, management, "").Items {
		if ref := volume.Spec.ClaimRef; ref != nil && ref.Namespace == s.namespace {
			add(&volume)
		}
	}
	for _, content := range listIn[snapshotv1.VolumeSnapshotContentList](ctx, management, "").Items {
		if content.Spec.VolumeSnapshotRef.Namespace == s.namespace {
			add(&content)
		}
	}
	return names
}

// credential makes the account that `berth credentials rbac` prints, and returns the flag that uses it.
func (s *sandbox) credential(ctx context.Context, permissions credentials.Permissions) string {
	GinkgoHelper()
	account := credentials.Account{Namespace: s.namespace, Name: "berth-manager"}
	for _, obj := range account.Objects(permissions) {
		create(ctx, management, obj)
	}
	config := must(theLab.Management.ServiceAccount(ctx, account.Namespace, account.Name))
	// The API server learns of roles through a watch.
	holder := must(client.New(config, client.Options{Scheme: scheme.Scheme}))
	Eventually(ctx, func() error { return holder.List(ctx, &storagev1.StorageClassList{}) }).Should(Succeed())
	Eventually(ctx, func() error { return holder.List(ctx, &cdiv1.DataVolumeList{}, client.InNamespace(s.namespace)) }).Should(Succeed())
	return "--kubeconfig=" + must(theLab.Management.WriteKubeconfig(s.namespace, config))
}

// paste runs a command that `berth verify` has printed, as the lab's administrator.
func paste(ctx context.Context, command string) {
	GinkgoHelper()
	cmd := exec.CommandContext(ctx, "sh", "-c", command)
	cmd.Env = []string{
		"PATH=" + filepath.Dir(controlplane.Tool("kubectl")) + string(os.PathListSeparator) + os.Getenv("PATH"),
		"KUBECONFIG=" + theLab.Management.Kubeconfig, "KUBECACHEDIR=" + theLab.Path("kubectl"),
	}
	out, err := cmd.CombinedOutput()
	Expect(err).NotTo(HaveOccurred(), "%s: %s", command, out)
}

// classLike makes a class that differs from one of the lab's by change, and waits until CDI has its profile.
func classLike(ctx context.Context, model, name string, change func(*storagev1.StorageClass)) {
	GinkgoHelper()
	class := must(reread(management, &storagev1.StorageClass{ObjectMeta: named("", model)})(ctx))
	class.ObjectMeta = named("", name)
	change(class)
	create(ctx, management, class)
	Eventually(ctx, lookUp(management, &cdiv1.StorageProfile{ObjectMeta: named("", name)})).Should(Succeed())
}
