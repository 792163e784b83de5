package controlplane_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

const waitTimeout = 2 * time.Minute

func supervisor(t *testing.T) *controlplane.Supervisor {
	t.Helper()
	g := NewWithT(t)
	s, err := controlplane.NewSupervisor()
	g.Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() {
		g.Expect(s.Close()).To(Succeed())
		g.Expect(s.Path()).NotTo(BeADirectory())
	})
	return s
}

func shell(script string) controlplane.Command {
	return controlplane.Command{Name: "script", Path: "sh", Args: []string{"-c", script}}
}

func TestServersShareAStoreButNotTheirObjects(t *testing.T) {
	g, ctx := NewWithT(t), t.Context()
	etcd, err := supervisor(t).StartEtcd(ctx)
	g.Expect(err).NotTo(HaveOccurred())
	one, err := etcd.StartAPIServer(ctx, controlplane.Options{Name: "one"})
	g.Expect(err).NotTo(HaveOccurred())
	two, err := etcd.StartAPIServer(ctx, controlplane.Options{Name: "two", Authority: one.Authority})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(one.InstallCRDs(testenv.Snapshots)).To(Succeed())
	_, err = one.StartControllerManager(ctx)
	g.Expect(err).NotTo(HaveOccurred())
	_, err = one.StartScheduler()
	g.Expect(err).NotTo(HaveOccurred())

	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "pod"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "none"}}},
	}
	key := client.ObjectKeyFromObject(pod)
	g.Expect(one.Client.Create(ctx, pod)).To(Succeed())
	g.Eventually(func() ([]corev1.PodCondition, error) {
		err := one.Client.Get(ctx, key, pod)
		return pod.Status.Conditions, err
	}, waitTimeout, 100*time.Millisecond).Should(ContainElement(HaveField("Reason", corev1.PodReasonUnschedulable)))
	g.Expect(two.Client.Get(ctx, key, pod)).To(MatchError(apierrors.IsNotFound, "NotFound"))

	config, err := one.ServiceAccount(ctx, "default", "default")
	g.Expect(err).NotTo(HaveOccurred())
	account, err := client.New(config, client.Options{})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(account.Get(ctx, key, pod)).To(MatchError(apierrors.IsForbidden, "Forbidden"))
}

func TestACrashIsReportedWithItsLog(t *testing.T) {
	g, s := NewWithT(t), supervisor(t)
	process, err := s.Start(shell("echo no such flag; exit 3"))
	g.Expect(err).NotTo(HaveOccurred())

	explained := MatchError(And(ContainSubstring("exit status 3"), ContainSubstring("no such flag")))
	g.Expect(process.Await(t.Context(), func(context.Context) error { return errors.New("not yet") })).To(explained)
	g.Expect(s.Crashes()).To(Receive(explained))
}

func TestAKilledProcessIsNoCrashAndStartsAgain(t *testing.T) {
	g, s := NewWithT(t), supervisor(t)
	process, err := s.Start(shell("echo up; exec sleep 600"))
	g.Expect(err).NotTo(HaveOccurred())
	g.Eventually(process.Tail, waitTimeout).WithArguments(2).Should(Equal("up"))

	process.Kill()
	g.Expect(process.Start()).To(Succeed())

	g.Eventually(process.Tail, waitTimeout).WithArguments(2).Should(Equal("up\nup"))
	g.Expect(s.Crashes()).NotTo(Receive())
}

func TestChildrenDieWithAKilledParent(t *testing.T) {
	const role = "BERTH_LAB_TEST_PARENT"
	g := NewWithT(t)
	if os.Getenv(role) != "" {
		process, err := supervisor(t).Start(shell("echo $$; exec sleep 600"))
		g.Expect(err).NotTo(HaveOccurred())
		g.Eventually(process.Tail, waitTimeout).WithArguments(1).ShouldNot(BeEmpty())
		fmt.Println(process.Tail(1))
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}

	parent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), role+"=1", "TMPDIR="+t.TempDir())
	_, err := parent.StdinPipe()
	g.Expect(err).NotTo(HaveOccurred())
	output, err := parent.StdoutPipe()
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(parent.Start()).To(Succeed())
	var pid int
	g.Expect(fmt.Fscanln(bufio.NewReader(output), &pid)).To(Equal(1))
	// Unlike the folder itself, this link is gone for a zombie that nobody has reaped.
	alive := func() error { _, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)); return err }
	g.Expect(alive()).To(Succeed())

	g.Expect(parent.Process.Kill()).To(Succeed())
	g.Expect(parent.Wait()).To(MatchError(ContainSubstring("killed")))

	g.Eventually(alive, waitTimeout).Should(MatchError(os.ErrNotExist))
}
